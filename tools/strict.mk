# For the tests' build. R registers entry points by casting them, and cpp11 marks them by attributes.
CXX20FLAGS = -O2 -Wall -Wextra -Wpedantic -Werror -Wno-cast-function-type -Wno-attributes
