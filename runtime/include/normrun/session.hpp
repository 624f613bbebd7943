#pragma once

#include <normrun/export.h>

#include <normrun/plan.hpp>

namespace normrun {

/// The dtype whose elements a C++ type holds.
template <class Element>
consteval DType dtype_of() {
  if constexpr (std::same_as<Element, float>) return DType::float32;
  if constexpr (std::same_as<Element, double>) return DType::float64;
  static_assert(std::floating_point<Element> || (std::signed_integral<Element> && sizeof(Element) != 2));
  return sizeof(Element) == 8 ? DType::int64 : sizeof(Element) == 4 ? DType::int32 : DType::int8;
}

/// Tensors by name, in files or in host memory. Elements are contiguous, in logical order. Copies are cheap.
class NORMRUN_API Tensors {
 public:
  Tensors();
  Tensors(const Tensors& other);
  Tensors& operator=(const Tensors& other);
  ~Tensors();

  /// A .safetensors, .npy or .npz file, or the .index.json of a sharded checkpoint. Only headers are read.
  static Tensors open(const std::filesystem::path& file);
  /// The file's ending chooses the format.
  void save(const std::filesystem::path& file) const;

  std::vector<std::string> names() const;
  DType dtype(const std::string& name) const;
  std::vector<std::int64_t> shape(const std::string& name) const;

  /// Copies the tensor into host memory, converted to `dtype`. `bytes` must be its size in that dtype.
  void read(const std::string& name, DType dtype, void* elements, std::int64_t bytes) const;
  template <class Element>
  std::vector<Element> values(const std::string& name) const {
    std::size_t count = 1;
    for (const std::int64_t size : shape(name)) count *= size;
    std::vector<Element> elements(count);
    read(name, dtype_of<Element>(), elements.data(), count * sizeof(Element));
    return elements;
  }

  /// Copies a tensor from host memory. It replaces one of the same name.
  void set(const std::string& name, DType dtype, const std::vector<std::int64_t>& shape, const void* elements,
           std::int64_t bytes);
  /// With no `shape`, the tensor has one axis.
  template <class Element>
  void set(const std::string& name, const std::vector<Element>& elements, std::vector<std::int64_t> shape = {}) {
    if (shape.empty()) shape = {std::ssize(elements)};
    set(name, dtype_of<Element>(), shape, elements.data(), elements.size() * sizeof(Element));
  }
  /// Takes all of `other`'s tensors, which replace those of the same names.
  void merge(const Tensors& other);

 private:
  friend class Session;
  struct State;

  std::unique_ptr<State> state_;
};

/// A plan with device memory of its own for every input and output, for one thread at a time.
class NORMRUN_API Session {
 public:
  /// Each input comes from the tensor of its name, or is drawn from its "init". The tensors' shapes set the symbols.
  /// A tensor of the wrong shape is refused, and so is a missing one that has no "init", unless `inputs` is empty.
  /// A tensor of another dtype is converted, with a warning if that changes a value.
  Session(const Graph& graph, const Tensors& inputs, const Options& options = {}, std::uint64_t seed = 0);
  /// Opens a graph file or a plan file, and binds `inputs` as the constructor does.
  static Session load(const std::filesystem::path& file, const Tensors& inputs, const Options& options = {},
                      std::uint64_t seed = 0);
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  const Plan& plan() const;
  /// Replaces the inputs of these names. Their shapes stay as they are.
  void write(const Tensors& inputs);
  /// Runs the graph once. Outputs that update inputs carry over to the next run.
  void run();
  /// Waits for the device, and copies these outputs or inputs to the host.
  Tensors read(const std::vector<std::string>& names) const;
  /// The inputs that outputs update, under the inputs' names.
  Tensors state() const;

 private:
  struct State;
  explicit Session(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace normrun
