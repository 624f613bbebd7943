#pragma once

#include "backend/executable.hpp"
#include "compiler/region/library_call.hpp"

namespace normrun {

struct GemmPointers {
  const std::byte* a;
  const std::byte* b;
  /// The bias or c, if there is one.
  const std::byte* addend;
  std::byte* y;
  std::byte* scratch;
};

/// Runs one matrix product again and again, for one thread.
class GemmRunner {
 public:
  virtual ~GemmRunner() = default;
  virtual void run(SymbolValues sizes, const GemmPointers& memory, void* stream) = 0;
};

/// Runs a call, with `gemm_runner` if it is a product. `address_of` takes a buffer.
template <class AddressOf>
void run_call(const LibraryCall& work, GemmRunner* gemm_runner, const Call& call, void* stream, AddressOf address_of,
              int scratch = -1) {
  if (const auto* exchange = std::get_if<CollectiveCall>(&work.work)) {
    return call.ranks->exchange(exchange->collective, exchange->dtype, address_of(work.reads[0]),
                                address_of(work.write), exchange->elements.value(call.sizes), stream);
  }
  gemm_runner->run(call.sizes,
                   {address_of(work.reads[0]), address_of(work.reads[1]),
                    work.reads.size() > 2 ? address_of(work.reads[2]) : nullptr, address_of(work.write),
                    scratch >= 0 ? address_of(scratch) : nullptr},
                   stream);
}

}  // namespace normrun
