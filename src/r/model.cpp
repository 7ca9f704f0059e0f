#include "r/model.h"

#include "r/onnx_layer.h"
#include "r/script.h"

namespace kiln::r {
namespace {

std::vector<int> node_numbers(SEXP x) {
  std::vector<int> nodes;
  for (const Index node : shape(x)) nodes.push_back(static_cast<int>(node - 1));
  return nodes;
}

Column column_at(SEXP vector, Index first, Index rows) {
  const int type = TYPEOF(vector);
  if ((type != REALSXP && type != INTSXP && type != LGLSXP) || first + rows > Rf_xlength(vector)) {
    fail(ErrorKind::type, "A column is not numeric, or is too short.");
  }
  const void* data = ALTREP(vector) ? cpp11::safe[DATAPTR_RO](vector) : DATAPTR_RO(vector);
  if (type == REALSXP) return {static_cast<const double*>(data) + first};
  return {nullptr, static_cast<const int*>(data) + first};
}

// R's arrays run through their first axis fastest, and the engine's samples through their last.
std::vector<Column> array_columns(SEXP array, Index rows, const Shape& sample) {
  std::vector<Column> columns(element_count(sample));
  const Column first = column_at(array, 0, rows * count(columns));
  for (int feature = 0; feature < count(columns); ++feature) {
    Index position = 0;
    for (int axis = count(sample) - 1, rest = feature; axis >= 0; --axis) {
      const auto extent = static_cast<int>(sample[axis]);
      position = position * extent + rest % extent;
      rest /= extent;
    }
    if (first.reals != nullptr) columns[feature].reals = first.reals + position * rows;
    if (first.integers != nullptr) columns[feature].integers = first.integers + position * rows;
  }
  return columns;
}

}  // namespace

Settings settings_from(SEXP list) {
  Settings settings;
  const std::vector<SEXP> values = elements(list);
  SEXP names = Rf_getAttrib(list, R_NamesSymbol);
  for (int i = 0; i < Rf_length(names); ++i) {
    if (TYPEOF(values[i]) == STRSXP) {
      settings.set_word(CHAR(STRING_ELT(names, i)), word(values[i]));
    } else if (values[i] != R_NilValue && TYPEOF(values[i]) != VECSXP) {
      settings.set(CHAR(STRING_ELT(names, i)), numbers(values[i]));
    }
  }
  return settings;
}

Precision precision_from(SEXP model) {
  SEXP name = field(field(model, "compilation"), "precision");
  return name == R_NilValue ? Precision::f32 : precision_named(word(name));
}

Network network_from(SEXP model) {
  Network network;
  for (SEXP input : elements(field(model, "inputs"))) {
    network.inputs.push_back(shape(field(input, "shape")));
    if (network.inputs.back().empty() || element_count(network.inputs.back()) == 0) {
      fail(ErrorKind::shape, "An input of `model` has no shape.");
    }
  }
  for (SEXP layer : elements(field(model, "layers"))) {
    const std::vector<int> shares = node_numbers(field(layer, "shares"));
    network.layers.push_back(
        {word(field(layer, "type")), word(field(layer, "name")),
         settings_from(field(layer, "config")), node_numbers(field(layer, "parents")),
         shares.empty() ? -1 : shares[0], number(field(layer, "trainable")) != 0});
    if (SEXP function = field(field(layer, "config"), "custom"); function != R_NilValue) {
      const bool imported = field(function, "onnx") != R_NilValue;
      network.layers.back().function = imported ? onnx_layer_from(function) : traced_from(function);
      for (SEXP weight : elements(field(function, "weights"))) {
        network.layers.back().weight_shapes.emplace_back(word(field(weight, "name")),
                                                         shape(field(weight, "shape")));
      }
    }
  }
  network.outputs = node_numbers(field(model, "outputs"));
  return network;
}

Goal goal_from(SEXP goal) {
  Goal result{settings_from(field(goal, "loss"))};
  for (SEXP metric : elements(field(goal, "metrics"))) result.metrics.push_back(word(metric));
  result.ranked = number(field(goal, "ranked")) != 0;
  for (SEXP function : elements(field(goal, "functions")))
    result.functions[word(field(function, "name"))] = traced_from(function);
  result.target_shape = shape(field(goal, "target_shape"));
  return result;
}

std::vector<FloatArray> weights_from(SEXP model) {
  std::vector<FloatArray> weights;
  weights.reserve(2 * Rf_xlength(field(model, "layers")));
  for (SEXP layer : elements(field(model, "layers"))) {
    for (SEXP weight : elements(field(layer, "weights"))) weights.push_back(as_float_array(weight));
  }
  return weights;
}

std::vector<WeightView> views_of(const std::vector<FloatArray>& arrays) {
  std::vector<WeightView> views;
  views.reserve(arrays.size());
  for (const FloatArray& array : arrays) views.push_back({array.data, array.shape});
  return views;
}

Source source_from(SEXP source) {
  const Shape sample = shape(field(source, "shape"));
  Source result{word(field(source, "name")), shape(field(source, "rows")).at(0),
                element_count(sample)};
  if (SEXP limit = field(source, "limit"); limit != R_NilValue) result.limit = number(limit);
  if (SEXP starts = field(source, "starts"); starts != R_NilValue) {
    const int* first = column_at(starts, 0, result.rows + 1).integers;
    result.sparse = {first, column_at(field(source, "columns"), 0, first[result.rows]).integers,
                     column_at(field(source, "values"), 0, first[result.rows]).reals};
    return result;
  }
  SEXP values = field(source, "values");
  if (TYPEOF(values) != VECSXP) {
    result.columns = array_columns(values, result.rows, sample);
  } else {
    const Shape levels = shape(field(source, "levels"));
    for (SEXP vector : elements(values)) {
      result.columns.push_back(column_at(vector, 0, result.rows));
      result.columns.back().level = static_cast<int>(levels.at(result.columns.size() - 1));
    }
  }
  if (count(result.columns) != result.width)
    fail(ErrorKind::shape, "The data do not match the model.");
  const std::vector<double> centers = numbers(field(source, "center"));
  const std::vector<double> scales = numbers(field(source, "scale"));
  for (int i = 0; i < count(centers); ++i) {
    result.columns.at(i).center = centers[i];
    result.columns[i].scale = scales.at(i);
  }
  return result;
}

}  // namespace kiln::r
