/* Compiles an RMS norm from its JSON and runs it on host memory.
 * For a GPU, pick the device "cuda", bind device pointers and pass a stream to execute. */
#include <normrun/normrun.h>
#include <stdio.h>
#include <stdlib.h>

static const char graph[] =
    "{\"version\": 1,"
    " \"inputs\": {\"x\": {\"shape\": [1, 4], \"dtype\": \"float32\"}},"
    " \"nodes\": [{\"op\": \"rmsnorm\", \"inputs\": {\"x\": \"x\", \"epsilon\": 0}, \"outputs\": [\"y\"]}],"
    " \"outputs\": {\"y\": {\"dtype\": \"float32\"}}}";

static void check(normrun_status status) {
  if (status == NORMRUN_OK) return;
  fprintf(stderr, "%s\n", normrun_last_error());
  exit(status);
}

int main(void) {
  normrun_options* options;
  normrun_plan* plan;
  normrun_executor* executor;
  check(normrun_options_create(&options));
  check(normrun_options_set(options, "device", "reference"));
  check(normrun_plan_compile(graph, options, &plan));
  check(normrun_executor_create(plan, 1, &executor));

  const float x[4] = {3, -3, 3, -3};
  float y[4];
  int slot;
  check(normrun_plan_slot(plan, "x", &slot));
  check(normrun_executor_bind(executor, slot, x));
  check(normrun_plan_slot(plan, "y", &slot));
  check(normrun_executor_bind(executor, slot, y));
  check(normrun_executor_execute(executor, NULL, NULL));
  printf("y = %g %g %g %g\n", y[0], y[1], y[2], y[3]);

  normrun_executor_destroy(executor);
  normrun_plan_destroy(plan);
  normrun_options_destroy(options);
  return 0;
}
