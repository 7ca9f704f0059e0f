sum_of_cubes <- function(x) .Call("sum_of_cubes", as.double(x), PACKAGE = "cube")

.onUnload <- function(libpath) library.dynam.unload("cube", libpath)
