/* The C interface: load a graph or a plan file, compile it and execute it. It mirrors normrun.hpp. */
#ifndef NORMRUN_H
#define NORMRUN_H

#include <normrun/export.h>
#include <stdint.h> /* NOLINT(modernize-deprecated-headers) */

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN: this is C. */
typedef enum { NORMRUN_OK = 0, NORMRUN_BAD_INPUT = 2, NORMRUN_RESOURCE_FAILED = 3 } normrun_status;

typedef struct normrun_options normrun_options;
typedef struct normrun_plan normrun_plan;
typedef struct normrun_executor normrun_executor;
typedef struct normrun_function normrun_function;
typedef struct normrun_tensors normrun_tensors;
typedef struct normrun_session normrun_session;

/* One of the caller's arrays, under the name of an input or an output. `shape` may be NULL where the other arrays
   settle it, and `strides` where the array lies as the graph says. A host scalar's `data` is a double on the host, or
   an int64_t if it is an integer. */
typedef struct {
  const char* name;
  const void* data;
  int rank;
  const int64_t* shape;
  const int64_t* strides;
} normrun_array;

/* The message of this thread's last failed call. It lasts until the next one fails. */
NORMRUN_API const char* normrun_last_error(void);

/* Keys: "device", "arch", "cache_dir", "streams", "threads" and "sms"; and with "true" or "false", "fuse", "reuse",
   "cache", "tune" and "beside_collectives". */
NORMRUN_API normrun_status normrun_options_create(normrun_options** options);
NORMRUN_API normrun_status normrun_options_set(normrun_options* options, const char* key, const char* value);
NORMRUN_API normrun_status normrun_options_set_dim(normrun_options* options, const char* symbol, int64_t least,
                                                   int64_t most);
/* An ncclComm_t for the cuda device, or an MPI_Comm for the others. It must outlive the plan. */
NORMRUN_API normrun_status normrun_options_set_communicator(normrun_options* options, void* nccl, uintptr_t mpi);
NORMRUN_API void normrun_options_destroy(normrun_options* options);

/* `options` may be NULL. */
NORMRUN_API normrun_status normrun_plan_load(const char* file, const normrun_options* options, normrun_plan** plan);
NORMRUN_API normrun_status normrun_plan_compile(const char* json, const normrun_options* options, normrun_plan** plan);
NORMRUN_API normrun_status normrun_plan_save(const normrun_plan* plan, const char* file);
NORMRUN_API normrun_status normrun_plan_slot(const normrun_plan* plan, const char* name, int* slot);
NORMRUN_API normrun_status normrun_plan_slot_of_uid(const normrun_plan* plan, int64_t uid, int* slot);
NORMRUN_API normrun_status normrun_plan_symbol(const normrun_plan* plan, const char* name, int* symbol);
/* At the plan's largest sizes. `shape` and `strides` have room for 8; any of the results may be NULL. */
NORMRUN_API normrun_status normrun_plan_tensor(const normrun_plan* plan, int slot, int* rank, int64_t* shape,
                                               int64_t* strides, int64_t* bytes);
NORMRUN_API normrun_status normrun_plan_workspace_bytes(const normrun_plan* plan, int64_t* bytes);
NORMRUN_API void normrun_plan_destroy(normrun_plan* plan);

/* An executor keeps its plan alive. Without `owns_workspace`, each execute must be given one. */
NORMRUN_API normrun_status normrun_executor_create(const normrun_plan* plan, int owns_workspace,
                                                   normrun_executor** executor);
NORMRUN_API normrun_status normrun_executor_bind(normrun_executor* executor, int slot, const void* memory);
NORMRUN_API normrun_status normrun_executor_set(normrun_executor* executor, int slot, double value);
NORMRUN_API normrun_status normrun_executor_set_integer(normrun_executor* executor, int slot, int64_t value);
NORMRUN_API normrun_status normrun_executor_resize(normrun_executor* executor, int symbol, int64_t size);
NORMRUN_API normrun_status normrun_executor_execute(normrun_executor* executor, void* stream, void* workspace);
NORMRUN_API void normrun_executor_destroy(normrun_executor* executor);

/* A function is a graph that can be called at any sizes and strides, by any number of threads. `options` may be NULL.
 */
NORMRUN_API normrun_status normrun_function_load(const char* file, const normrun_options* options,
                                                 normrun_function** function);
NORMRUN_API normrun_status normrun_function_compile(const char* json, const normrun_options* options,
                                                    normrun_function** function);
/* An input or an output, as a call on these arrays has it. The arrays need no `data`, and outputs may be left out.
   `shape` and `strides` have room for 8; any of the results may be NULL. */
NORMRUN_API normrun_status normrun_function_tensor(const normrun_function* function, const normrun_array* arrays,
                                                   int count, const char* name, int* rank, int64_t* shape,
                                                   int64_t* strides, int64_t* bytes);
/* Takes an array for each input, and for each output that updates none. */
NORMRUN_API normrun_status normrun_function_call(const normrun_function* function, const normrun_array* arrays,
                                                 int count, void* stream);
NORMRUN_API void normrun_function_destroy(normrun_function* function);

/* Tensors by name, in files or in host memory. Elements are contiguous, and dtypes are named as in a graph file.
   `file` is a .safetensors, .npy or .npz file, the .index.json of a sharded checkpoint, or NULL for no tensors yet. */
NORMRUN_API normrun_status normrun_tensors_open(const char* file, normrun_tensors** tensors);
NORMRUN_API normrun_status normrun_tensors_save(const normrun_tensors* tensors, const char* file);
/* The name of the tensor at `index`, or NULL past the last. The text lasts until this thread's next such call. */
NORMRUN_API normrun_status normrun_tensors_name(const normrun_tensors* tensors, int index, const char** name);
/* `shape` has room for 8; any of the results may be NULL. */
NORMRUN_API normrun_status normrun_tensors_describe(const normrun_tensors* tensors, const char* name,
                                                    const char** dtype, int* rank, int64_t* shape);
/* Copies a tensor into host memory, converted to `dtype`. `bytes` must be its size in that dtype. */
NORMRUN_API normrun_status normrun_tensors_read(const normrun_tensors* tensors, const char* name, const char* dtype,
                                                void* elements, int64_t bytes);
NORMRUN_API normrun_status normrun_tensors_set(normrun_tensors* tensors, const char* name, const char* dtype, int rank,
                                               const int64_t* shape, const void* elements, int64_t bytes);
NORMRUN_API void normrun_tensors_destroy(normrun_tensors* tensors);

/* A session is a plan with device memory of its own. Each input comes from the tensor of its name, or is drawn from its
   "init". `file` is a graph file or a plan file. `inputs` and `options` may be NULL. */
NORMRUN_API normrun_status normrun_session_load(const char* file, const normrun_tensors* inputs,
                                                const normrun_options* options, uint64_t seed,
                                                normrun_session** session);
NORMRUN_API normrun_status normrun_session_write(normrun_session* session, const normrun_tensors* inputs);
NORMRUN_API normrun_status normrun_session_run(normrun_session* session);
/* Adds an output or an input to `tensors`. A NULL `name` adds all inputs that outputs update. */
NORMRUN_API normrun_status normrun_session_read(const normrun_session* session, const char* name,
                                                normrun_tensors* tensors);
NORMRUN_API void normrun_session_destroy(normrun_session* session);

/* Gives LibTorch the operator that an AOTInductor package calls for each of normrun's regions. The program must have
   loaded LibTorch 2.10 or later. */
NORMRUN_API normrun_status normrun_register_torch_operators(void);
/* NOLINTEND */

#ifdef __cplusplus
}
#endif

#endif
