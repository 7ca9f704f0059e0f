.onUnload <- function(libpath) library.dynam.unload("cube", libpath)
