// libFuzzer targets. Whatever the bytes, a reader gives a result or refuses them as bad input.

#include <sys/mman.h>
#include <unistd.h>

#include "api/plan_file.hpp"
#include "base/error.hpp"
#include "base/little_endian.hpp"
#include "cache/records.hpp"
#include "cuda/launch_plan.hpp"
#include "io/formats.hpp"

namespace normrun::fuzz {

std::shared_ptr<const InputFile> as_file(std::string_view bytes) {
  static const int descriptor = memfd_create("input", 0);
  ensure(ftruncate(descriptor, 0) == 0 && pwrite(descriptor, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
         "no file in memory");
  return std::make_shared<InputFile>(fmt::format("/proc/self/fd/{}", descriptor));
}

void read_all(const std::vector<StoredTensor>& tensors) {
  for (const StoredTensor& tensor : tensors) converted(tensor.read(), DType::float16);
}

void check_and_fuse(const Source& source) {
  const std::string hash = source.graph.hash();
  ensure(Graph::parse(source.graph.to_json()).hash() == hash, "saving a graph changes its hash");
  fuse(lower(*Internals::model_of(source.graph), source.options), source.options.fuse, cuda::capabilities);
}

void read_graph(std::string_view bytes) { check_and_fuse({Graph::parse(bytes), {}}); }
void read_safetensors(std::string_view bytes) { read_all(open_safetensors(as_file(bytes))); }
void read_npy(std::string_view bytes) { read_all({open_npy({as_file(bytes), 0, std::ssize(bytes)}, "x")}); }
void read_npz(std::string_view bytes) { read_all(open_npz(as_file(bytes))); }

/// No mutation gets past a checksum, so other bytes are sealed first: the settings, a line feed, and the graph.
void read_plan(std::string_view bytes) {
  if (bytes.starts_with("normrun plan")) return check_and_fuse(parse_source(bytes, "plan", {}));
  const std::size_t cut = std::min(bytes.find('\n'), bytes.size());
  const std::string head =
      seal({{"settings", std::string(bytes.substr(0, cut))}, {"graph", std::string(bytes.substr(cut))}});
  check_and_fuse(parse_source("normrun plan 1\n" + to_little_endian(head.size(), 8) + head + seal({}), "plan", {}));
}

}  // namespace normrun::fuzz

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {  // NOLINT(readability-identifier-naming)
  try {
    normrun::fuzz::NORMRUN_READER({data, size});
  } catch (const normrun::Error& error) {
    if (error.kind() != normrun::ErrorKind::bad_input) throw;
  }
  return 0;
}
