# Builds against an installed normrun, or with -DNORMRUN_GIT=URL against its source.
cmake_minimum_required(VERSION 3.22)
project(normrun_examples C CXX)

if(NORMRUN_GIT)
  include(FetchContent)
  FetchContent_Declare(normrun GIT_REPOSITORY ${NORMRUN_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(normrun)
else()
  find_package(normrun REQUIRED)
endif()

add_executable(layernorm layernorm.cpp)
target_link_libraries(layernorm PRIVATE normrun::normrun)

add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE normrun::normrun)

add_executable(rmsnorm rmsnorm.c)
target_link_libraries(rmsnorm PRIVATE normrun::normrun)
