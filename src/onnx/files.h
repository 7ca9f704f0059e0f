// The files of a model. They are read whole, so changing one later can't harm a loaded model.
#pragma once

#include <functional>
#include <string>

#include "core/types.h"

namespace kiln::onnx {

// `allocate` gives room for that many bytes.
void read_file(const std::string& path, const std::function<char*(Index)>& allocate);

// One spelling for each location of external data. It must not climb out of the model's folder.
std::string plain_location(const std::string& location);
// The file at such a location. A link may lead only into the folder of `model`, or into the folder
// that `model` itself links to.
std::string external_path(const std::string& model, const std::string& location);

}  // namespace kiln::onnx
