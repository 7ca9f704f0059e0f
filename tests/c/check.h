/* The C program's assertions, and its groups of tests. */
#ifndef CHECK_H
#define CHECK_H

#include <ggml-alloc.h>
#include <kiln.h>

void check_at(bool holds, const char* claim, const char* file, int line);
#define CHECK(claim) check_at(claim, #claim, __FILE__, __LINE__)

/* Whether a failure waits, with these words in its message. */
bool failed_with(const char* words);
bool all_near(const float* found, const float* expected, int count);
struct ggml_context* new_context(bool no_alloc);
struct ggml_cgraph* graph_for(struct ggml_context* ctx, struct ggml_tensor* result);

void test_graphs(void);
void test_backends(void);
void test_files(void);

#endif
