cmake_minimum_required(VERSION 3.20)
project(kiln_c_test LANGUAGES C)

find_package(kiln 0.1 REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(test_interface ${sources})
set_target_properties(test_interface PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(test_interface PRIVATE -Wall -Wextra -Wpedantic -Werror)
target_link_libraries(test_interface kiln::kiln m)
