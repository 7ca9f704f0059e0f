cmake_minimum_required(VERSION 3.20)
project(kiln LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CXX_FLAGS)
  # R's level, so that both builds run the same code.
  set(CMAKE_CXX_FLAGS -O2)
endif()
option(KILN_TESTS "Build the engine's tests, which need doctest" OFF)
option(KILN_WERROR "Treat warnings as errors" OFF)

find_package(Threads REQUIRED)
file(GLOB engine_sources CONFIGURE_DEPENDS
  src/core/*.cpp src/graph/*.cpp src/compile/*.cpp src/cpu/*.cpp src/train/*.cpp
  src/tensor/*.cpp)
add_library(kiln ${engine_sources})
target_include_directories(kiln PUBLIC src)
target_link_libraries(kiln PUBLIC Threads::Threads)
target_compile_options(kiln PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${KILN_WERROR}>:-Werror>)

if(KILN_TESTS)
  find_path(doctest_include doctest.h PATHS /usr/include PATH_SUFFIXES doctest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/engine/*.cpp)
  add_executable(kiln_tests ${test_sources})
  target_include_directories(kiln_tests SYSTEM PRIVATE ${doctest_include})
  target_compile_options(kiln_tests PRIVATE -O1)
  target_link_libraries(kiln_tests kiln)
  enable_testing()
  add_test(NAME engine COMMAND kiln_tests)
endif()
