/* Runs a graph on the pretend driver. Usage: in_green_context GRAPH WHEN SMS
   WHEN is "compile" or "run", from which on the green context is current, or "stream" for a stream of that context. */
#include <normrun/normrun.h>
#include <stdio.h>
#include <string.h>

int cuCtxPushCurrent_v2(void* context);

static int report(void) { return fprintf(stderr, "error: %s\n", normrun_last_error()), 3; }

int main(int count, char** words) {
  void* const green_context = (void*)0x200;
  void* const green_stream = (void*)0x300;
  normrun_options* options = NULL;
  normrun_plan* plan = NULL;
  normrun_executor* executor = NULL;
  if (count != 4) return 2;
  if (strcmp(words[2], "compile") == 0) cuCtxPushCurrent_v2(green_context);
  if (normrun_options_create(&options) || normrun_options_set(options, "device", "cuda") ||
      normrun_options_set(options, "sms", words[3]) || normrun_plan_load(words[1], options, &plan) ||
      normrun_executor_create(plan, 1, &executor))
    return report();
  /* No kernel runs, so any address will do. */
  for (int slot = 0; slot < 100; ++slot) normrun_executor_bind(executor, slot, (void*)0x1000);
  if (strcmp(words[2], "run") == 0) cuCtxPushCurrent_v2(green_context);
  return normrun_executor_execute(executor, strcmp(words[2], "stream") == 0 ? green_stream : NULL, NULL) ? report() : 0;
}
