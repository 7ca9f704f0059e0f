reference:
- title: Building models
  contents: [ggml_model_sequential, ggml_input, ggml_default_mlp, ggml_apply, starts_with("ggml_layer_")]
- title: Training and using models
  contents:
  - ggml_compile
  - ggml_fit
  - ggml_evaluate
  - ggml_predict
  - ggml_callback_early_stopping
  - ggml_schedule_step_decay
  - ggml_opt_get_lr
  - ggml_training_history
  - ggml_image_generator
  - ggml_get_layer
  - ggml_get_weights
  - ggml_save_model
  - ggml_set_seed
  - print.ggml_model
  - kiln_mlp
- title: Tensors and gradients
  contents:
  - starts_with("ag_")
  - tensor-syntax
  - with_grad_tape
  - optimizer_adam
  - lr_scheduler_step
  - dp_train
  - ggml_matmul
- title: Devices
  contents:
  - kiln_devices
  - kiln_profile
  - kiln_mpi
  - kiln_diagnose
  - ggml_model_backend
  - ggml_set_n_threads
  - ggml_vulkan_available
- title: ONNX
  contents: [starts_with("onnx_"), predict.onnx_model]
- title: GGUF and quantisation
  contents: [starts_with("gguf_"), ggml_quantize_chunk]
- title: Contexts and graphs
  contents:
  - ggml_contexts
  - ggml_elements
  - ggml_arithmetic
  - ggml_views
  - ggml_images
  - ggml_attention
  - ggml_custom_kernels
  - ggml_graphs
  - ggml_graph_compute_with_ctx
  - ggml_estimate_memory
  - starts_with("ggml_backend_")
  - ggml_opt
  - ggml_opt_init
  - ggml_opt_datasets
  - ggml_opt_loss_type_mean
  - ggml_fit_opt
- title: Your own kernels
  contents:
  - kiln_kernel
  - kiln_nmath
  - simple_wrapper
  - load_kernel_source
  - attach_kernel_call_tags
  - stage_kernel_dependency_sort
  - write_kernel_dependency_index
  - read_program_preload_manifest
  - opencl_device_info
  - use_opencl_configure
  - add_to_path_linux
- title: internal
  contents: [kiln-package, reexports]
