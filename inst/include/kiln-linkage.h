/* How the functions in kiln's headers are reached.
 *
 * An R package finds them in the loaded kiln package, and links nothing. Any other program defines
 * KILN_WITHOUT_R, as find_package(kiln) does, and links the library. */
#ifndef KILN_LINKAGE_H
#define KILN_LINKAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Changes whenever a structure, a constant or the set of functions in these headers does. */
#define KILN_API_VERSION 2

/* NOLINTBEGIN */
#ifdef __cplusplus
#define KILN_EXTERN extern "C"
#else
#define KILN_EXTERN extern
#endif

typedef void (*kiln_any_function)(void);
/* Null for a name that is not known. It may be called on any thread. */
typedef kiln_any_function (*kiln_finder)(const char* name);

#ifdef KILN_WITHOUT_R

#ifndef KILN_FUNCTION
#define KILN_FUNCTION(result, name, parameters, arguments) KILN_EXTERN result name parameters;
#endif
#define KILN_PROCEDURE(name, parameters, arguments) KILN_FUNCTION(void, name, parameters, arguments)

#else

#include <R_ext/Rdynload.h>

/* One for all the files of a package. */
#ifdef _WIN32
__attribute__((selectany)) kiln_finder kiln_connection = NULL;
#else
__attribute__((weak, visibility("hidden"))) kiln_finder kiln_connection = NULL;
#endif

/* Call this in R_init_<package>(). It is an R error if the package was built with another version
 * of these headers. Otherwise the first call of any function does it, on R's thread. */
static inline void kiln_connect(void) {
  typedef kiln_finder (*connector)(int);
  if (kiln_connection != NULL) return;
  kiln_connection =
      ((connector)(kiln_any_function)R_GetCCallable("kiln", "kiln_connect"))(KILN_API_VERSION);
}

#define KILN_FORWARD(give, result, name, parameters, arguments) \
  static inline result name parameters {                        \
    static result(*found) parameters;                           \
    result(*function) parameters = __atomic_load_n(&found, __ATOMIC_RELAXED); \
    if (function == NULL) {                                     \
      kiln_connect();                                           \
      function = (result(*) parameters)kiln_connection(#name);  \
      __atomic_store_n(&found, function, __ATOMIC_RELAXED);     \
    }                                                           \
    give function arguments;                                    \
  }
#define KILN_FUNCTION(result, name, parameters, arguments) \
  KILN_FORWARD(return, result, name, parameters, arguments)
#define KILN_PROCEDURE(name, parameters, arguments) \
  KILN_FORWARD(, void, name, parameters, arguments)

#endif
/* NOLINTEND */

#endif
