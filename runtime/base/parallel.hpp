#pragma once

#include <cstdint>
#include <functional>

namespace normrun {

/// Calls `work(first, end)` on pieces of `grain` indices that cover 0 to `count`, on all processors.
/// The pieces do not depend on the number of threads. The first exception is rethrown.
void parallel_for(std::int64_t count, std::int64_t grain, const std::function<void(std::int64_t, std::int64_t)>& work);

/// For the whole process.
void limit_threads(int most);

/// A piece of elementwise work that is worth a thread.
constexpr std::int64_t element_grain = 1 << 16;

}  // namespace normrun
