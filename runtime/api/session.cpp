#include <normrun/session.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "session/job.hpp"

namespace normrun {

struct Tensors::State {
  std::map<std::string, StoredTensor> tensors;

  const StoredTensor& at(const std::string& name) const {
    if (!tensors.contains(name)) refuse("tensors", "{}", unknown("tensor", name, keys_of(tensors)));
    return tensors.at(name);
  }
  /// Refuses a tensor that cannot be read.
  StoredTensor readable(const std::string& name) const {
    return at(name).viewed_as(at(name).dtype.value_or(DType::float32));
  }
  void put(const std::string& name, HostTensor values) {
    tensors.insert_or_assign(name, StoredTensor::in_memory(name, std::move(values)));
  }
};

namespace {

void check_buffer(const std::string& name, DType dtype, const Extents& shape, const void* elements,
                  std::int64_t bytes) {
  const std::string place = "tensor " + quote(name);
  if (count_of(shape) > highest_rank || std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }) ||
      element_count(shape) > most_elements)
    refuse(place, "{} is no shape: it may have {} sizes of 0 or more, and 2^40 elements", format_list(shape),
           highest_rank);
  if (const std::int64_t needed = bytes_of(dtype, element_count(shape)); bytes != needed)
    refuse(place, "{} {} takes {} bytes, and {} were given", name_of(dtype), format_list(shape), needed, bytes);
  if (elements == nullptr && bytes != 0) refuse(place, "its elements may not be NULL");
}

}  // namespace

Tensors::Tensors() : state_(std::make_unique<State>()) {}
Tensors::Tensors(const Tensors& other) : state_(std::make_unique<State>(*other.state_)) {}
Tensors::~Tensors() = default;

Tensors& Tensors::operator=(const Tensors& other) {
  if (this != &other) *state_ = *other.state_;
  return *this;
}

Tensors Tensors::open(const std::filesystem::path& file) {
  Tensors result;
  for (const StoredTensor& tensor : open_tensor_file(file))
    result.state_->tensors.insert_or_assign(tensor.name, tensor);
  return result;
}

void Tensors::save(const std::filesystem::path& file) const {
  HostTensors tensors;
  for (const auto& [name, tensor] : state_->tensors) {
    if (!tensor.can_be_written_back())
      refuse(tensor.place(), "its dtype {} cannot be written back", quote(tensor.dtype_name));
    tensors.emplace(name, tensor.read());
  }
  write_tensor_file(file, tensors);
}

std::vector<std::string> Tensors::names() const { return keys_of(state_->tensors); }
DType Tensors::dtype(const std::string& name) const { return *state_->readable(name).dtype; }
std::vector<std::int64_t> Tensors::shape(const std::string& name) const { return state_->readable(name).shape; }

void Tensors::read(const std::string& name, DType dtype, void* elements, std::int64_t bytes) const {
  const StoredTensor tensor = state_->at(name).viewed_as(dtype);
  check_buffer(name, dtype, tensor.shape, elements, bytes);
  bool lossy = false;
  std::ranges::copy(converted(tensor.read(), dtype, &lossy).bytes, static_cast<std::byte*>(elements));
  if (lossy) warn_of_conversion(tensor, dtype);
}

void Tensors::set(const std::string& name, DType dtype, const std::vector<std::int64_t>& shape, const void* elements,
                  std::int64_t bytes) {
  check_buffer(name, dtype, shape, elements, bytes);
  HostTensor tensor(dtype, shape);
  std::copy_n(static_cast<const std::byte*>(elements), bytes, tensor.bytes.begin());
  state_->put(name, std::move(tensor));
}

void Tensors::merge(const Tensors& other) {
  for (const auto& [name, tensor] : other.state_->tensors) state_->tensors.insert_or_assign(name, tensor);
}

struct Session::State {
  State(Source source, const Tensors& inputs, std::uint64_t seed)
      : job(std::move(source),
            {.seed = seed,
             .tensors = map_to_vector(inputs.state_->tensors, [](const auto& entry) { return entry.second; })}),
        bound(job.plan(), job.sizes()) {
    job.inputs().warn_of_unused_tensors();
    bound.load(job.inputs());
  }

  Job job;
  BoundExecutor bound;
};

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(const Graph& graph, const Tensors& inputs, const Options& options, std::uint64_t seed)
    : Session(std::make_unique<State>(Source{graph, options}, inputs, seed)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

Session Session::load(const std::filesystem::path& file, const Tensors& inputs, const Options& options,
                      std::uint64_t seed) {
  return Session(std::make_unique<State>(open_source(file, options), inputs, seed));
}

const Plan& Session::plan() const { return state_->job.plan(); }

void Session::write(const Tensors& inputs) {
  for (const auto& [name, tensor] : inputs.state_->tensors) {
    if (!contains(plan().inputs(), plan().slot(name)))
      refuse(tensor.place(), "it names an output, and only inputs can be written");
    state_->bound.load(plan().slot(name), tensor);
  }
}

void Session::run() { state_->bound.step(); }

Tensors Session::read(const std::vector<std::string>& names) const {
  Tensors result;
  for (const std::string& name : names) {
    const Slot slot = plan().slot(name);
    if (state_->bound.position().steps == 0 && contains(plan().outputs(), slot))
      refuse("output " + quote(name), "it has no value before the first run");
    result.state_->put(name, state_->bound.download(slot));
  }
  return result;
}

Tensors Session::state() const {
  Tensors result;
  for (auto& [name, tensor] : state_->bound.state()) result.state_->put(name, std::move(tensor));
  return result;
}

}  // namespace normrun
