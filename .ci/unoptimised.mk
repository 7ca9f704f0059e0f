# Packages that only the tests need are quicker to build than to optimise.
CFLAGS = -O0
CXXFLAGS = -O0
CXX11FLAGS = -O0
CXX14FLAGS = -O0
CXX17FLAGS = -O0
