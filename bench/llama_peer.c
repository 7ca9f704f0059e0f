// llama.cpp's logits, for bench/llama.R. It writes those after a prompt, then those after one more
// token. Usage: llama_peer MODEL OUTPUT f16|f32 TOKEN...
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char** argv) {
  llama_backend_init();
  ggml_backend_dev_t no_devices[] = {NULL};
  struct llama_model_params loading = llama_model_default_params();
  loading.devices = no_devices;
  struct llama_model* model = llama_model_load_from_file(argv[1], loading);
  if (model == NULL) return 1;
  struct llama_context_params settings = llama_context_default_params();
  settings.n_threads = settings.n_threads_batch = 2;
  if (strcmp(argv[3], "f32") == 0) {
    settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  }
  struct llama_context* context = llama_init_from_model(model, settings);
  const int count = argc - 4;
  llama_token* tokens = malloc(count * sizeof *tokens);
  for (int i = 0; i < count; ++i) tokens[i] = atoi(argv[4 + i]);
  const struct llama_batch batches[] = {llama_batch_get_one(tokens, count - 1),
                                        llama_batch_get_one(tokens + count - 1, 1)};
  FILE* out = fopen(argv[2], "wb");
  for (int i = 0; i < 2; ++i) {
    if (llama_decode(context, batches[i]) != 0) return 1;
    fwrite(llama_get_logits_ith(context, -1), sizeof(float),
           llama_vocab_n_tokens(llama_model_get_vocab(model)), out);
  }
  return fclose(out);
}
