# What auditwheel cannot do for a wheel that goes to other machines. It adds the remaining libraries afterwards.
if(NOT NORMRUN_HAS_CUDA)
  message(FATAL_ERROR "A wheel for other machines needs the headers of the CUDA Toolkit 12.4 or later; set CUDA_HOME.")
endif()

# auditwheel would rename libgomp. Under its own name, a process loads one copy, and we share PyTorch's threads.
file(REAL_PATH ${OpenMP_gomp_LIBRARY} gomp)
install(PROGRAMS ${gomp} DESTINATION normrun/lib RENAME libgomp.so.1 COMPONENT python)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(normrun_program PROPERTIES INSTALL_RPATH $ORIGIN/../lib)

# zlib is linked statically, and must not stand in for the copy that Python uses.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
