#include "base/dtype.hpp"

#include <cmath>

#include "support/catch.hpp"

using namespace normrun;

TEST_CASE("every small float survives a round trip, and ties go to even", "[base]") {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float8_e4m3fn, DType::float8_e5m2}) {
    int wrong = 0;
    for (std::uint16_t code = 0, next = 1; std::isfinite(load_element(dtype, &next, 0)); ++code, ++next) {
      const double low = load_element(dtype, &code, 0);
      const double high = load_element(dtype, &next, 0);
      const double middle = (low + high) / 2;
      const bool right = low < high && round_to(dtype, -low) == -low &&
                         round_to(dtype, middle) == (code % 2 == 0 ? low : high) &&
                         round_to(dtype, std::nextafter(middle, 0.0)) == low &&
                         round_to(dtype, std::nextafter(middle, HUGE_VAL)) == high;
      wrong += right ? 0 : 1;
    }
    CHECK(wrong == 0);
    CHECK(std::isnan(round_to(dtype, std::nan(""))));
  }
}

TEST_CASE("float8 saturates, and float16 overflows", "[base]") {
  CHECK(round_to(DType::float8_e4m3fn, HUGE_VAL) == 448);
  CHECK(round_to(DType::float8_e5m2, -1e9) == -57344);
  CHECK(round_to(DType::float16, 65519) == 65504);
  CHECK(round_to(DType::float16, 65520) == HUGE_VAL);
  CHECK(round_to(DType::float16, 0x1p-24) == 0x1p-24);
  CHECK(round_to(DType::bfloat16, 1.0 / 3) == 0.333984375);
}
