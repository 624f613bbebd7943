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

# The libraries that are bundled or compiled in ask that their notices travel with them.
set(licenses ${SKBUILD_METADATA_DIR}/licenses)

function(normrun_install_license name file)
  if(EXISTS "${file}")
    install(FILES ${file} DESTINATION ${licenses} RENAME ${name}.txt COMPONENT python)
  else()
    message(WARNING "The license of ${name} is not where Debian keeps it. Add it before passing the wheel on.")
  endif()
endfunction()

# For a library whose only notice is the first comment of its header.
function(normrun_install_header_license name header)
  file(READ ${header} text)
  string(FIND "${text}" "*/" end)
  string(SUBSTRING "${text}" 0 ${end} notice)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${name}.txt "${notice}*/\n")
  normrun_install_license(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.txt)
endfunction()

set(packages libcli11-dev libfmt-dev libgomp1 libhwy-dev libspdlog-dev libxxhash-dev nlohmann-json3-dev zlib1g-dev)
if(NORMRUN_HAS_XBYAK)
  list(APPEND packages libxbyak-dev)
endif()
foreach(package ${packages})
  string(REGEX REPLACE "-dev$" "" name ${package})
  normrun_install_license(${name} /usr/share/doc/${package}/copyright)
endforeach()
# The notices name these two without quoting them.
foreach(name Apache-2.0 GPL-3)
  normrun_install_license(${name} /usr/share/common-licenses/${name})
endforeach()
file(GLOB nanobind_license ${NB_DIR}-*.dist-info/licenses/LICENSE)
normrun_install_license(nanobind "${nanobind_license}")
normrun_install_header_license(robin-map ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h)
normrun_install_header_license(NVTX ${NORMRUN_CUDA_INCLUDE}/nvtx3/nvToolsExt.h)
