cmake_minimum_required(VERSION 3.22)
project(normrun VERSION 0.2.0 DESCRIPTION "Normalization graphs as fused CUDA kernels" LANGUAGES C CXX)

option(NORMRUN_CUDA "Build the cuda device where the CUDA Toolkit is found" ON)
option(NORMRUN_JIT "Generate x86-64 code for the cpu device where Xbyak is found" ON)
option(NORMRUN_PROGRAM "Build the normrun program" ${PROJECT_IS_TOP_LEVEL})
option(NORMRUN_PYTHON "Build the Python module, which needs nanobind" OFF)
option(NORMRUN_PORTABLE_WHEEL "Prepare the wheel for other machines, as tools/wheel does" OFF)
option(NORMRUN_TESTS "Build the tests and benchmarks" OFF)
option(NORMRUN_FUZZERS "Build the libFuzzer targets, which need Clang" OFF)
option(NORMRUN_WERROR "Treat warnings as errors" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  # Nothing here gains from -O3, which takes much longer to compile.
  set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)

# Most of a file's time goes to the libraries' templates, so joining files more than halves a clean build.
option(NORMRUN_UNITY "Compile many files as one; turn it off for quicker rebuilds" ON)
set(CMAKE_UNITY_BUILD ${NORMRUN_UNITY})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 24)

add_compile_options(-Wall -Wextra -Wpedantic $<$<BOOL:${NORMRUN_WERROR}>:-Werror>)
# GCC 12 reports overlaps in std::string's operator+ that cannot happen (its bug 105329).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)

# Parsing these is most of what a small file costs to compile.
function(normrun_precompile target)
  if(NOT NORMRUN_UNITY)
    target_precompile_headers(${target} PRIVATE <algorithm> <filesystem> <functional> <map> <memory> <mutex> <optional>
                              <span> <variant> <spdlog/fmt/fmt.h> <nlohmann/json.hpp>)
  endif()
endfunction()

add_subdirectory(runtime)
if(NORMRUN_PROGRAM OR NORMRUN_TESTS)
  add_subdirectory(tools)
endif()
if(NORMRUN_PYTHON)
  add_subdirectory(python)
endif()
if(NORMRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(NORMRUN_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
include(cmake/install.cmake)
