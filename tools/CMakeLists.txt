file(GLOB sources CONFIGURE_DEPENDS normrun/*.cpp)
add_executable(normrun_program ${sources})
target_link_libraries(normrun_program PRIVATE normrun_harness CLI11::CLI11)
normrun_precompile(normrun_program)
set_target_properties(normrun_program PROPERTIES OUTPUT_NAME normrun RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(normrun_cost_features EXCLUDE_FROM_ALL cost_model/features.cpp)
target_link_libraries(normrun_cost_features PRIVATE normrun_core)
set_target_properties(normrun_cost_features PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
