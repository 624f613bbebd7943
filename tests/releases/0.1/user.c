/* Every function of the C interface of release 0.1. Its argument is norm.json. */
#include <normrun/normrun.h>
#include <stdio.h>
#include <stdlib.h>

static void check(normrun_status status) {
  if (status == NORMRUN_OK) return;
  puts(normrun_last_error());
  exit(1);
}

int main(int count, char** words) {
  normrun_options* options = NULL;
  normrun_plan* plan = NULL;
  check(normrun_options_create(&options));
  const char* const settings[][2] = {{"device", "cpu"}, {"arch", ""},     {"cache_dir", "cache"}, {"streams", "2"},
                                     {"threads", "1"},  {"fuse", "true"}, {"reuse", "false"},     {"cache", "false"}};
  for (int index = 0; index < 8; ++index) check(normrun_options_set(options, settings[index][0], settings[index][1]));
  check(normrun_options_set_dim(options, "rows", 1, 5));
  check(normrun_options_set_communicator(options, NULL, 0));
  printf("%d %d\n", normrun_plan_compile("{}", NULL, &plan), NORMRUN_RESOURCE_FAILED);
  check(normrun_plan_load(words[count - 1], options, &plan));
  check(normrun_plan_save(plan, "norm.plan"));
  normrun_options_destroy(options);

  int x_slot = 0, y_slot = 0, gain_slot = 0, rows = 0, rank = 0;
  int64_t shape[8], strides[8], bytes = 0, workspace_bytes = -1;
  check(normrun_plan_slot_of_uid(plan, 1, &x_slot));
  check(normrun_plan_slot(plan, "y", &y_slot));
  check(normrun_plan_slot(plan, "gain", &gain_slot));
  check(normrun_plan_symbol(plan, "rows", &rows));
  check(normrun_plan_tensor(plan, y_slot, &rank, shape, strides, &bytes));
  check(normrun_plan_workspace_bytes(plan, &workspace_bytes));
  printf("%d %d %d %d %d\n", rank, (int)shape[0], (int)strides[0], (int)bytes, workspace_bytes >= 0);

  normrun_executor* executor = NULL;
  float x[4] = {2, -2, 2, 2}, y[4];
  check(normrun_executor_create(plan, 1, &executor));
  normrun_plan_destroy(plan);
  check(normrun_executor_bind(executor, x_slot, x));
  check(normrun_executor_bind(executor, y_slot, y));
  check(normrun_executor_set(executor, gain_slot, 3));
  check(normrun_executor_resize(executor, rows, 1));
  check(normrun_executor_execute(executor, NULL, NULL));
  normrun_executor_destroy(executor);
  printf("%g %g\n", y[0], y[1]);
  return 0;
}
