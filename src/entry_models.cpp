// Entry points for describing, initialising and running models.
#include "core/random.h"
#include "gpu/devices.h"
#include "r/model.h"
#include "train/predictor.h"

using namespace kiln;
using namespace cpp11::literals;

[[cpp11::register]] cpp11::list cpp_describe(SEXP model) {
  return r::guarded([&]() -> cpp11::list {
    const Description description = describe(r::network_from(model));
    cpp11::writable::list shapes(count(description.shapes));
    for (int i = 0; i < count(description.shapes); ++i)
      shapes[i] = r::integers(description.shapes[i]);
    cpp11::writable::list weights(count(description.weights));
    Index bytes = 0;
    for (int i = 0; i < count(description.weights); ++i) {
      const Weight& weight = description.weights[i];
      bytes += TensorType{DType::f32, weight.shape}.bytes();
      weights[i] = cpp11::writable::list({"layer"_nm = weight.layer + 1, "name"_nm = weight.name,
                                          "shape"_nm = r::integers(weight.shape),
                                          "trained"_nm = weight.trained});
    }
    require_memory(bytes, "`model`");
    return cpp11::writable::list(
        {"shapes"_nm = shapes, "weights"_nm = weights, "flops"_nm = description.flops});
  });
}

// NULL for the weights of layers that are not `wanted`.
[[cpp11::register]] cpp11::list cpp_initial_weights(SEXP model, double seed,
                                                    cpp11::logicals wanted) {
  return r::guarded([&]() -> cpp11::list {
    const std::vector<Weight> weights = describe(r::network_from(model)).weights;
    cpp11::writable::list arrays(count(weights));
    for (int i = 0; i < count(weights); ++i) {
      if (wanted[weights[i].layer] == FALSE) continue;
      const r::FloatArray array = r::new_float_array(weights[i].shape);
      initialize(weights[i], i, static_cast<std::uint64_t>(seed), {0, element_count(array.shape)},
                 array.data);
      arrays[i] = array.array;
    }
    return arrays;
  });
}

// A new object that shares the floats, so what R does to it leaves `x` alone.
[[cpp11::register]] SEXP cpp_as_floats(SEXP x) {
  return r::guarded([&] { return cpp11::safe[Rf_duplicate](r::as_float_array(x).array); });
}

[[cpp11::register]] SEXP cpp_predict(SEXP model, SEXP sources, double batch_size,
                                     std::string device) {
  return r::guarded([&]() -> SEXP {
    const Network network = r::network_from(model);
    const std::vector<r::FloatArray> arrays = r::weights_from(model);
    std::vector<Source> inputs;
    for (SEXP source : r::elements(sources)) inputs.push_back(r::source_from(source));
    Predictor predictor(network, r::views_of(arrays), inputs, static_cast<Index>(batch_size),
                        find_device(device), r::precision_from(model));
    const cpp11::sexp results = cpp11::safe[Rf_allocVector](VECSXP, count(predictor.widths()));
    std::vector<double*> outputs;
    for (const Index width : predictor.widths()) {
      const Index bytes = TensorType{DType::f64, {inputs[0].rows, width}}.bytes();
      require_memory(bytes, "The prediction");
      SEXP matrix = cpp11::safe[Rf_allocMatrix](REALSXP, inputs[0].rows, width);
      SET_VECTOR_ELT(results, count(outputs), matrix);
      outputs.push_back(REAL(matrix));
      prefer_huge_pages(outputs.back(), bytes);
    }
    predictor.run(outputs, NA_REAL, cpp11::check_user_interrupt);
    return results;
  });
}
