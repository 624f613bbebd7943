#include <normrun/normrun.h>

#include <algorithm>
#include <charconv>
#include <normrun/normrun.hpp>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "torch/region_operator.hpp"

// NOLINTBEGIN(readability-identifier-naming): the C header names them.
struct normrun_options : normrun::Options {};
struct normrun_plan : normrun::Plan {};
struct normrun_executor : normrun::Executor {};
struct normrun_function : normrun::Function {};
struct normrun_tensors : normrun::Tensors {};
struct normrun_session : normrun::Session {};
// NOLINTEND(readability-identifier-naming)

namespace {

using normrun::Plan;
using normrun::Slot;

std::string& last_error() {
  thread_local std::string message;
  return message;
}

template <class Action>
normrun_status guarded(Action action) noexcept {
  try {
    action();
    return NORMRUN_OK;
  } catch (const std::exception& error) {
    last_error() = error.what();
    const auto* own = dynamic_cast<const normrun::Error*>(&error);
    return own != nullptr && own->kind() == normrun::ErrorKind::bad_input ? NORMRUN_BAD_INPUT : NORMRUN_RESOURCE_FAILED;
  }
}

template <class Value>
Value* given(Value* pointer, const char* name) {
  if (pointer == nullptr) normrun::refuse(name, "it may not be NULL");
  return pointer;
}

normrun::Options or_defaults(const normrun_options* options) {
  return options != nullptr ? *options : normrun_options{};
}

void set_option(normrun::Options& options, const std::string& key, const std::string& value) {
  const auto flag = [&] {
    if (value != "true" && value != "false")
      normrun::refuse(key, "expected true or false, found {}", normrun::quote(value));
    return value == "true";
  };
  const auto number = [&] {
    int result = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), result);
    if (error != std::errc() || *end != '\0')
      normrun::refuse(key, "expected a whole number, found {}", normrun::quote(value));
    return result;
  };
  const std::map<std::string, std::function<void()>> setters{
      {"device", [&] { options.device = value; }},
      {"arch", [&] { options.arch = value; }},
      {"cache_dir", [&] { options.cache_dir = value; }},
      {"streams", [&] { options.streams = number(); }},
      {"threads", [&] { options.threads = number(); }},
      {"fuse", [&] { options.fuse = flag(); }},
      {"tune", [&] { options.tune = flag(); }},
      {"reuse", [&] { options.reuse = flag(); }},
      {"cache", [&] { options.cache = flag(); }},
      {"sms", [&] { options.sms = number(); }},
      {"beside_collectives", [&] { options.beside_collectives = flag(); }}};
  if (!setters.contains(key)) normrun::refuse("", "{}", normrun::unknown("option", key, normrun::keys_of(setters)));
  setters.at(key)();
}

std::vector<normrun::ArrayView> views_of(const normrun_array* arrays, int count) {
  if (count < 0) normrun::refuse("count", "{} is negative", count);
  return normrun::map_to_vector(std::span(given(arrays, "arrays"), count), [](const normrun_array& array) {
    if (array.rank < 0) normrun::refuse("rank", "{} is negative", array.rank);
    const auto list = [&](const int64_t* numbers) { return std::span(numbers, numbers != nullptr ? array.rank : 0); };
    return normrun::ArrayView{given(array.name, "name"), array.data, list(array.shape), list(array.strides)};
  });
}

normrun::DType dtype_named(const char* name) {
  const auto dtype = normrun::find_dtype(given(name, "dtype"));
  if (!dtype) normrun::refuse("", "{}", normrun::unknown("dtype", name, normrun::dtype_names()));
  return *dtype;
}

void write_out(const normrun::TensorInfo& info, int* rank, int64_t* shape, int64_t* strides, int64_t* bytes) {
  if (rank != nullptr) *rank = static_cast<int>(info.shape.size());
  if (shape != nullptr) std::ranges::copy(info.shape, shape);
  if (strides != nullptr) std::ranges::copy(info.strides, strides);
  if (bytes != nullptr) *bytes = info.bytes;
}

}  // namespace

const char* normrun_last_error() { return last_error().c_str(); }

normrun_status normrun_options_create(normrun_options** options) {
  return guarded([&] {
    *given(options, "options") = nullptr;
    *options = new normrun_options{};
  });
}

normrun_status normrun_options_set(normrun_options* options, const char* key, const char* value) {
  return guarded([&] { set_option(*given(options, "options"), given(key, "key"), given(value, "value")); });
}

normrun_status normrun_options_set_dim(normrun_options* options, const char* symbol, int64_t least, int64_t most) {
  return guarded([&] { given(options, "options")->dims[given(symbol, "symbol")] = {least, most}; });
}

normrun_status normrun_options_set_communicator(normrun_options* options, void* nccl, uintptr_t mpi) {
  return guarded([&] { given(options, "options")->communicator = {nccl, mpi}; });
}

void normrun_options_destroy(normrun_options* options) { delete options; }

normrun_status normrun_plan_load(const char* file, const normrun_options* options, normrun_plan** plan) {
  return guarded([&] {
    *given(plan, "plan") = nullptr;
    *plan = new normrun_plan{Plan::load(given(file, "file"), or_defaults(options))};
  });
}

normrun_status normrun_plan_compile(const char* json, const normrun_options* options, normrun_plan** plan) {
  return guarded([&] {
    *given(plan, "plan") = nullptr;
    *plan = new normrun_plan{Plan::compile(normrun::Graph::parse(given(json, "json")), or_defaults(options))};
  });
}

normrun_status normrun_plan_save(const normrun_plan* plan, const char* file) {
  return guarded([&] { given(plan, "plan")->save(given(file, "file")); });
}

normrun_status normrun_plan_slot(const normrun_plan* plan, const char* name, int* slot) {
  return guarded([&] { *given(slot, "slot") = static_cast<int>(given(plan, "plan")->slot(given(name, "name"))); });
}

normrun_status normrun_plan_slot_of_uid(const normrun_plan* plan, int64_t uid, int* slot) {
  return guarded([&] { *given(slot, "slot") = static_cast<int>(given(plan, "plan")->slot_of_uid(uid)); });
}

normrun_status normrun_plan_symbol(const normrun_plan* plan, const char* name, int* symbol) {
  return guarded(
      [&] { *given(symbol, "symbol") = static_cast<int>(given(plan, "plan")->symbol(given(name, "name"))); });
}

normrun_status normrun_plan_tensor(const normrun_plan* plan, int slot, int* rank, int64_t* shape, int64_t* strides,
                                   int64_t* bytes) {
  return guarded([&] { write_out(given(plan, "plan")->tensor(Slot{slot}), rank, shape, strides, bytes); });
}

normrun_status normrun_plan_workspace_bytes(const normrun_plan* plan, int64_t* bytes) {
  return guarded([&] { *given(bytes, "bytes") = given(plan, "plan")->workspace_bytes(); });
}

void normrun_plan_destroy(normrun_plan* plan) { delete plan; }

normrun_status normrun_executor_create(const normrun_plan* plan, int owns_workspace, normrun_executor** executor) {
  return guarded([&] {
    *given(executor, "executor") = nullptr;
    const auto workspace = owns_workspace != 0 ? normrun::Workspace::owned : normrun::Workspace::given_by_caller;
    *executor = new normrun_executor{normrun::Executor(*given(plan, "plan"), workspace)};
  });
}

normrun_status normrun_executor_bind(normrun_executor* executor, int slot, const void* memory) {
  return guarded([&] { given(executor, "executor")->bind(Slot{slot}, memory); });
}

normrun_status normrun_executor_set(normrun_executor* executor, int slot, double value) {
  return guarded([&] { given(executor, "executor")->set(Slot{slot}, value); });
}

normrun_status normrun_executor_set_integer(normrun_executor* executor, int slot, int64_t value) {
  return guarded([&] { given(executor, "executor")->set(Slot{slot}, value); });
}

normrun_status normrun_executor_resize(normrun_executor* executor, int symbol, int64_t size) {
  return guarded([&] { given(executor, "executor")->resize(normrun::SymbolSlot{symbol}, size); });
}

normrun_status normrun_executor_execute(normrun_executor* executor, void* stream, void* workspace) {
  return guarded([&] { given(executor, "executor")->execute(stream, workspace); });
}

void normrun_executor_destroy(normrun_executor* executor) { delete executor; }

normrun_status normrun_function_load(const char* file, const normrun_options* options, normrun_function** function) {
  return guarded([&] {
    *given(function, "function") = nullptr;
    *function = new normrun_function{normrun::Function::load(given(file, "file"), or_defaults(options))};
  });
}

normrun_status normrun_function_compile(const char* json, const normrun_options* options, normrun_function** function) {
  return guarded([&] {
    *given(function, "function") = nullptr;
    *function =
        new normrun_function{normrun::Function(normrun::Graph::parse(given(json, "json")), or_defaults(options))};
  });
}

normrun_status normrun_function_tensor(const normrun_function* function, const normrun_array* arrays, int count,
                                       const char* name, int* rank, int64_t* shape, int64_t* strides, int64_t* bytes) {
  return guarded([&] {
    const normrun::Function::Call call = given(function, "function")->prepare(views_of(arrays, count));
    write_out(call.tensor(given(name, "name")), rank, shape, strides, bytes);
  });
}

normrun_status normrun_function_call(const normrun_function* function, const normrun_array* arrays, int count,
                                     void* stream) {
  return guarded([&] { (*given(function, "function"))(views_of(arrays, count), stream); });
}

void normrun_function_destroy(normrun_function* function) { delete function; }

normrun_status normrun_tensors_open(const char* file, normrun_tensors** tensors) {
  return guarded([&] {
    *given(tensors, "tensors") = nullptr;
    *tensors = new normrun_tensors{file != nullptr ? normrun::Tensors::open(file) : normrun::Tensors()};
  });
}

normrun_status normrun_tensors_save(const normrun_tensors* tensors, const char* file) {
  return guarded([&] { given(tensors, "tensors")->save(given(file, "file")); });
}

normrun_status normrun_tensors_name(const normrun_tensors* tensors, int index, const char** name) {
  return guarded([&] {
    thread_local std::vector<std::string> names;
    names = given(tensors, "tensors")->names();
    *given(name, "name") = index >= 0 && index < normrun::count_of(names) ? names[index].c_str() : nullptr;
  });
}

normrun_status normrun_tensors_describe(const normrun_tensors* tensors, const char* name, const char** dtype, int* rank,
                                        int64_t* shape) {
  return guarded([&] {
    static const std::vector<std::string> dtypes = normrun::dtype_names();
    const std::string own = normrun::name_of(given(tensors, "tensors")->dtype(given(name, "name")));
    if (dtype != nullptr) *dtype = std::ranges::find(dtypes, own)->c_str();
    if (rank != nullptr) *rank = normrun::count_of(tensors->shape(name));
    if (shape != nullptr) std::ranges::copy(tensors->shape(name), shape);
  });
}

normrun_status normrun_tensors_read(const normrun_tensors* tensors, const char* name, const char* dtype, void* elements,
                                    int64_t bytes) {
  return guarded([&] { given(tensors, "tensors")->read(given(name, "name"), dtype_named(dtype), elements, bytes); });
}

normrun_status normrun_tensors_set(normrun_tensors* tensors, const char* name, const char* dtype, int rank,
                                   const int64_t* shape, const void* elements, int64_t bytes) {
  return guarded([&] {
    if (rank < 0) normrun::refuse("rank", "{} is negative", rank);
    if (rank > 0) given(shape, "shape");
    given(tensors, "tensors")->set(given(name, "name"), dtype_named(dtype), {shape, shape + rank}, elements, bytes);
  });
}

void normrun_tensors_destroy(normrun_tensors* tensors) { delete tensors; }

normrun_status normrun_session_load(const char* file, const normrun_tensors* inputs, const normrun_options* options,
                                    uint64_t seed, normrun_session** session) {
  return guarded([&] {
    *given(session, "session") = nullptr;
    *session = new normrun_session{normrun::Session::load(
        given(file, "file"), inputs != nullptr ? *inputs : normrun_tensors{}, or_defaults(options), seed)};
  });
}

normrun_status normrun_session_write(normrun_session* session, const normrun_tensors* inputs) {
  return guarded([&] { given(session, "session")->write(*given(inputs, "inputs")); });
}

normrun_status normrun_session_run(normrun_session* session) {
  return guarded([&] { given(session, "session")->run(); });
}

normrun_status normrun_session_read(const normrun_session* session, const char* name, normrun_tensors* tensors) {
  return guarded([&] {
    given(session, "session");
    given(tensors, "tensors")->merge(name != nullptr ? session->read({name}) : session->state());
  });
}

void normrun_session_destroy(normrun_session* session) { delete session; }

normrun_status normrun_register_torch_operators() {
  return guarded([] {
    normrun::torch::define_region_operator();
    normrun::torch::implement_region_operator();
  });
}
