file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources EXCLUDE REGEX "/(benchmarks|fuzz)/")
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
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(normrun_overheads benchmarks/overheads.cpp)
target_link_libraries(normrun_overheads PRIVATE normrun_harness)
target_compile_options(normrun_overheads PRIVATE -O1)

if(NORMRUN_HAS_CUDA)
  add_subdirectory(pretend)
endif()

# Each tag is one CTest test, so that those which need a GPU or NVRTC can be reported as skipped.
foreach(tag nvrtc twin-random twin-mixed twin-forms twin-corpus twin-sizes twin-sms cpu cpu-mixed base graph compiler cache api harness faults
            gpu-random gpu-forms gpu-indexing gpu-corpus gpu-sizes gpu-sms gpu-streams gpu-api)
  add_test(NAME ${tag} COMMAND normrun_tests [${tag}])
  set_tests_properties(${tag} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
# NVRTC allocates so often that AddressSanitizer's records would take most of its time.
set_tests_properties(nvrtc PROPERTIES ENVIRONMENT ASAN_OPTIONS=malloc_context_size=0:quarantine_size_mb=0:poison_heap=0)

foreach(device reference cpu)
  add_test(NAME corpus-${device} COMMAND normrun_program corpus ${PROJECT_SOURCE_DIR}/graphs/corpus --device ${device} --paranoid)
endforeach()
add_test(NAME installed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed/check ${PROJECT_BINARY_DIR})
foreach(folder program python)
  add_test(NAME ${folder} COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/pytest -q -rs -p no:cacheprovider tests/${folder}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT "NORMRUN=$<TARGET_FILE:normrun_program>;PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endforeach()
