# The library is instrumented by CMAKE_CXX_FLAGS; tests/fuzz/run sets them.
foreach(reader graph safetensors npy npz plan)
  add_executable(fuzz_${reader} readers.cpp)
  target_compile_definitions(fuzz_${reader} PRIVATE NORMRUN_READER=read_${reader})
  target_link_libraries(fuzz_${reader} PRIVATE normrun_harness)
  target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
endforeach()
