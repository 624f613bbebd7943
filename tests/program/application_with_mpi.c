/* An application that makes MPI calls of its own around normrun's. Its argument is a graph that sums x into y. */
#include <normrun/normrun.h>
#include <stdio.h>
#include <stdlib.h>

/* What Open MPI's header declares. Naming these objects gives the program copies of them, which normrun must use. */
extern struct opaque ompi_mpi_comm_world, ompi_mpi_float, ompi_mpi_op_sum;
int MPI_Init(int* count, char*** words);
int MPI_Comm_rank(void* communicator, int* rank);
int MPI_Allreduce(const void* from, void* to, int count, void* type, void* op, void* communicator);
int MPI_Finalize(void);

static void check(normrun_status status) {
  if (status == NORMRUN_OK) return;
  puts(normrun_last_error());
  exit(1);
}

int main(int count, char** words) {
  int rank = 0;
  MPI_Init(&count, &words);
  MPI_Comm_rank(&ompi_mpi_comm_world, &rank);

  normrun_options* options = NULL;
  normrun_plan* plan = NULL;
  normrun_executor* executor = NULL;
  check(normrun_options_create(&options));
  check(normrun_options_set(options, "device", "cpu"));
  check(normrun_options_set_communicator(options, NULL, (uintptr_t)&ompi_mpi_comm_world));
  check(normrun_plan_load(words[1], options, &plan));
  check(normrun_executor_create(plan, 1, &executor));

  float values[] = {(float)rank + 1, 0, 0};
  for (int index = 0, slot = 0; index < 2; ++index) {
    check(normrun_plan_slot(plan, index == 0 ? "x" : "y", &slot));
    check(normrun_executor_bind(executor, slot, &values[index]));
  }
  check(normrun_executor_execute(executor, NULL, NULL));
  MPI_Allreduce(&values[1], &values[2], 1, &ompi_mpi_float, &ompi_mpi_op_sum, &ompi_mpi_comm_world);
  printf("%g %g\n", values[1], values[2]);
  return MPI_Finalize();
}
