find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
# The project's warnings and joined files are not for nanobind's own sources.
set(CMAKE_UNITY_BUILD OFF)
get_directory_property(warnings COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
find_package(nanobind 2.10 CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS bindings/arrays.cpp bindings/calls.cpp bindings/log.cpp
                    bindings/module.cpp bindings/optim.cpp bindings/partition.cpp bindings/ranks.cpp bindings/regions.cpp)
target_compile_options(_core PRIVATE ${warnings} -Wno-pedantic)
target_link_libraries(_core PRIVATE normrun_harness normrun_core)
set_target_properties(_core PROPERTIES UNITY_BUILD ${NORMRUN_UNITY})
install(TARGETS _core LIBRARY DESTINATION normrun COMPONENT python EXCLUDE_FROM_ALL)
if(SKBUILD)
  install(TARGETS normrun_program RUNTIME DESTINATION normrun/bin COMPONENT python)
  install(PROGRAMS launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME normrun COMPONENT python)
endif()
if(NORMRUN_PORTABLE_WHEEL)
  include(${PROJECT_SOURCE_DIR}/cmake/portable_wheel.cmake)
endif()

# With this folder on PYTHONPATH, the package runs from the source tree.
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/normrun)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/normrun)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} normrun/*.py normrun/onnx normrun/torch)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module} SYMBOLIC)
endforeach()
# torch.compile finds its backends among the entry points of installed packages.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/normrun.dist-info/METADATA "Name: normrun\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/normrun.dist-info/entry_points.txt
     "[torch_dynamo_backends]\nnormrun = normrun.torch:backend\n")
