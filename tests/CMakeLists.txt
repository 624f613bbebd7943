file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources EXCLUDE REGEX "/(benchmarks|installed)/")
add_executable(normrun_tests ${sources})
target_include_directories(normrun_tests PRIVATE .)
target_link_libraries(normrun_tests PRIVATE normrun_harness Catch2::Catch2)
target_compile_definitions(normrun_tests PRIVATE NORMRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}" NORMRUN_BINARY_DIR="${PROJECT_BINARY_DIR}"
                                                 NORMRUN_CXX="${CMAKE_CXX_COMPILER}")
target_compile_options(normrun_tests PRIVATE -O0)
normrun_precompile(normrun_tests)
# The twin's kernels are built with AddressSanitizer, and call back into this program.
target_link_options(normrun_tests PRIVATE -fsanitize=address)
set_target_properties(normrun_tests PROPERTIES ENABLE_EXPORTS ON)
set_source_files_properties(twin/grid.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

# Each tag is one CTest test, so that those which need a GPU or NVRTC can be reported as skipped.
foreach(tag compiler twin-random twin-forms twin-sizes twin-corpus gpu-random gpu-forms gpu-sizes gpu-corpus)
  add_test(NAME ${tag} COMMAND normrun_tests [${tag}])
  set_tests_properties(${tag} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
