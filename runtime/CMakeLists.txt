file(GLOB kernel_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cuh)
set(embed ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)
add_custom_command(
  OUTPUT kernel_headers.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/kernels/cuda -DOUTPUT=kernel_headers.cpp -P ${embed}
  DEPENDS ${kernel_headers} ${embed})

add_custom_target(normrun_kernel_headers DEPENDS kernel_headers.cpp)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/runtime/harness/")
if(NORMRUN_HAS_CUDA)
  list(FILTER sources EXCLUDE REGEX "/no_toolkit.cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "/(cublaslt|driver|driver_gpu|nvrtc|toolkit).cpp$")
endif()
if(NORMRUN_HAS_XBYAK)
  list(FILTER sources EXCLUDE REGEX "/no_xbyak.cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "/(loop_generator|vector_assembler).cpp$")
endif()

file(GLOB cpu_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cpu/*.cpp)
# Highway includes these files once for each instruction set. They alone decide where products are fused.
set_source_files_properties(${cpu_kernels} PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON
                                                      COMPILE_OPTIONS -ffp-contract=off)

if(NORMRUN_FUZZERS)
  # Clang would take half an hour to instrument them, and no reader reaches them.
  set_property(SOURCE ${cpu_kernels} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
endif()

add_library(normrun_core OBJECT ${sources} ${cpu_kernels} kernel_headers.cpp)
target_include_directories(normrun_core PUBLIC . include ${PROJECT_SOURCE_DIR}/kernels)
find_package(ZLIB REQUIRED)
target_link_libraries(normrun_core PUBLIC hwy::hwy OpenMP::OpenMP_CXX ZLIB::ZLIB)
target_include_directories(normrun_core SYSTEM PRIVATE ${NORMRUN_XXHASH_INCLUDE})
target_compile_definitions(normrun_core PUBLIC NORMRUN_VERSION="${PROJECT_VERSION}")
target_link_libraries(normrun_core PUBLIC nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
# Debian's libspdlog needs GLIBCXX_3.4.30 for a part that we do not use. In the wheel, that would shut out RHEL 9.
if(NORMRUN_PORTABLE_WHEEL)
  target_link_libraries(normrun_core PUBLIC spdlog::spdlog_header_only)
else()
  target_link_libraries(normrun_core PUBLIC spdlog::spdlog)
endif()
if(NORMRUN_HAS_XBYAK)
  target_include_directories(normrun_core SYSTEM PRIVATE ${NORMRUN_XBYAK_INCLUDE})
endif()
if(NORMRUN_HAS_CUDA)
  target_include_directories(normrun_core SYSTEM PUBLIC ${NORMRUN_CUDA_INCLUDE})
  target_compile_definitions(normrun_core PRIVATE NORMRUN_CUDA_LIBRARY_DIR="${NORMRUN_CUDA_LIBRARY_DIR}")
endif()

normrun_precompile(normrun_core)

add_library(normrun SHARED)
add_library(normrun::normrun ALIAS normrun)
target_link_libraries(normrun PRIVATE normrun_core)
target_include_directories(normrun INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(normrun INTERFACE cxx_std_20)
target_link_options(normrun PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(normrun PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(normrun PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                                         LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Comparison and timing: what the program and the tests add to the library.
file(GLOB harness_sources CONFIGURE_DEPENDS harness/*.cpp)
add_library(normrun_harness STATIC EXCLUDE_FROM_ALL ${harness_sources})
target_link_libraries(normrun_harness PUBLIC normrun_core)
normrun_precompile(normrun_harness)
