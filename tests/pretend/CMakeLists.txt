# Pretend libraries of NVIDIA's, each in a folder of its own, to be put on LD_LIBRARY_PATH.
function(normrun_pretend folder name version source)
  add_library(pretend_${folder} SHARED ${source})
  target_include_directories(pretend_${folder} SYSTEM PRIVATE ${NORMRUN_CUDA_INCLUDE})
  target_compile_definitions(pretend_${folder} PRIVATE ${ARGN})
  target_compile_options(pretend_${folder} PRIVATE -O0 -Wno-unused-parameter)
  set_target_properties(pretend_${folder} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                                                     LIBRARY_OUTPUT_DIRECTORY ${folder} UNITY_BUILD OFF)
endfunction()

normrun_pretend(driver cuda 1 driver.c)
normrun_pretend(driver_12.0 cuda 1 driver.c BEFORE_GREEN_CONTEXTS)
normrun_pretend(nvrtc_12.1 nvrtc 12 nvrtc.c MAJOR=12 MINOR=1)
normrun_pretend(nvrtc_12.9 nvrtc 12 nvrtc.c MAJOR=12 MINOR=9)
normrun_pretend(nvrtc_13.0 nvrtc 13 nvrtc.c MAJOR=13 MINOR=0)
