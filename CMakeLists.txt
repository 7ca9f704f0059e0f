cmake_minimum_required(VERSION 3.20)
file(STRINGS DESCRIPTION version REGEX "^Version: ")
string(REPLACE "Version: " "" version "${version}")
project(kiln VERSION ${version} LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CXX_FLAGS)
  # R's level, so that both builds run the same code.
  set(CMAKE_CXX_FLAGS -O2)
endif()
option(KILN_TESTS "Build the engine's tests, which need doctest" OFF)
option(KILN_R_OBJECTS "Use the objects that R CMD INSTALL left in src, and compile no engine" OFF)

find_package(Threads REQUIRED)
file(GLOB engine_sources CONFIGURE_DEPENDS src/units/*.cpp src/cpu/*.cpp src/cpu/blocks/*.cpp)
list(FILTER engine_sources EXCLUDE REGEX "/(r|entries).cpp$")
if(KILN_R_OBJECTS)
  list(TRANSFORM engine_sources REPLACE "cpp$" "o")
endif()
add_library(kiln ${engine_sources})
add_library(kiln::kiln ALIAS kiln)
include(GNUInstallDirs)
# A program built for another version of the headers then fails to load.
file(STRINGS inst/include/kiln-linkage.h api_version REGEX "^#define KILN_API_VERSION")
string(REGEX MATCH "[0-9]+$" api_version "${api_version}")
set_target_properties(kiln PROPERTIES
  LINKER_LANGUAGE CXX POSITION_INDEPENDENT_CODE ON SOVERSION ${api_version})
target_include_directories(kiln PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src;${PROJECT_SOURCE_DIR}/inst/include>"
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/kiln>)
target_compile_definitions(kiln INTERFACE KILN_WITHOUT_R)
target_link_libraries(kiln PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
# A C program's linker adds neither C++'s library nor the mathematical one.
set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
target_link_libraries(kiln PRIVATE ${runtime})
target_compile_options(kiln PRIVATE -Wall -Wextra -Wpedantic)
if(MINGW)
  # As in src/Makevars.win.
  target_compile_options(kiln PRIVATE -Wa,-muse-unaligned-vector-move)
endif()

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)
install(TARGETS kiln EXPORT kiln)
install(DIRECTORY inst/include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/kiln)
install(EXPORT kiln NAMESPACE kiln:: FILE kiln-targets.cmake DESTINATION ${package_folder})
file(WRITE ${PROJECT_BINARY_DIR}/kiln-config.cmake [[
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/kiln-targets.cmake)
]])
write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/kiln-config.cmake
  ${PROJECT_BINARY_DIR}/kiln-config-version.cmake DESTINATION ${package_folder})

if(KILN_TESTS)
  find_path(doctest_include doctest.h PATHS /usr/include PATH_SUFFIXES doctest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/engine/*.cpp)
  add_executable(kiln_tests ${test_sources})
  target_include_directories(kiln_tests SYSTEM PRIVATE ${doctest_include})
  target_compile_options(kiln_tests PRIVATE -O1)
  target_link_libraries(kiln_tests kiln)

  # Stand-ins for NVIDIA's driver and compiler, each alone in a folder.
  add_library(emulated_driver SHARED tests/cuda/driver.cpp tests/cuda/blocks.cpp)
  add_library(emulated_compiler SHARED tests/cuda/compiler.cpp)
  set_target_properties(emulated_driver PROPERTIES
    OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY emulated/driver)
  set_target_properties(emulated_compiler PROPERTIES
    OUTPUT_NAME nvrtc SOVERSION 13 LIBRARY_OUTPUT_DIRECTORY emulated/lib)
  target_include_directories(emulated_driver PRIVATE src)
  target_include_directories(emulated_compiler PRIVATE src)
  target_link_libraries(emulated_driver ${CMAKE_DL_LIBS})
  target_compile_definitions(emulated_compiler PRIVATE
    BUILTINS_HEADER="${CMAKE_SOURCE_DIR}/tests/cuda/builtins.h"
    DRIVER_LIBRARY="$<TARGET_FILE:emulated_driver>")
  enable_testing()
  add_test(NAME engine COMMAND kiln_tests)
endif()
