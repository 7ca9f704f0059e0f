// C's calls on GGUF files.
#include <random>

#include "capi/objects.h"
#include "gguf/writer.h"

using namespace kiln;
using namespace kiln::capi;

struct gguf_context : Handle<gguf_context> {
  gguf::Header header;
  // For each tensor, where its data are; empty if it was read from a file.
  std::vector<std::weak_ptr<context::Tensor>> sources;
  // Whether the header's offsets are out of date.
  bool changed = true;
};

namespace {

using gguf::ValueType;

gguf_context& file_of(const gguf_context* ctx) { return gguf_context::live(ctx, "ctx"); }

const gguf::Header& laid_out(const gguf_context* ctx) {
  gguf_context& file = file_of(ctx);
  if (file.changed) gguf::lay_out(file.header);
  file.changed = false;
  return file.header;
}

template <class Item>
const Item& record_numbered(const std::vector<Item>& items, Index id) {
  if (id < 0 || id >= std::ssize(items))
    fail(ErrorKind::argument, "There is no item ", id, " among ", items.size(), ".");
  return items[id];
}

template <class Item>
Index place_named(const std::vector<Item>& items, const char* name, std::string Item::*field) {
  const auto found = std::ranges::find(items, present(name, "name"), field);
  return found == items.end() ? -1 : found - items.begin();
}

const gguf::Entry& entry_of(const gguf_context* ctx, Index id) {
  return record_numbered(file_of(ctx).header.metadata, id);
}

// With no `type`, any will do.
const gguf::Value& value_of(const gguf_context* ctx, Index id, bool is_array,
                            std::optional<ValueType> type = {}) {
  const auto& [key, value] = entry_of(ctx, id);
  if (value.is_array == is_array && value.type == type.value_or(value.type)) return value;
  fail(ErrorKind::type, "The key ", gguf::shown(key), " holds ",
       value.is_array ? "an array of " : "one ", name_of(value.type), ".");
}

void set_value(gguf_context* ctx, const char* key, gguf::Value value) {
  gguf::Metadata& metadata = file_of(ctx).header.metadata;
  const Index place = place_named(metadata, key, &gguf::Entry::key);
  (place < 0 ? metadata.emplace_back(gguf::Entry{key, {}}) : metadata[place]).value =
      std::move(value);
  ctx->changed = true;
}

ValueType value_type(gguf_type type) {
  if (static_cast<unsigned>(type) >= GGUF_TYPE_COUNT)
    fail(ErrorKind::type, "There is no GGUF type ", static_cast<int>(type), ".");
  return static_cast<ValueType>(type);
}

void set_numbers(gguf_context* ctx, const char* key, gguf_type type, bool is_array,
                 const void* data, size_t n) {
  in_turn([&] {
    const Index width = size_of(value_type(type));
    if (width == 0) fail(ErrorKind::type, "`type` must be a type of number.");
    require_memory(static_cast<Index>(std::min<size_t>(n, INT64_MAX / 8)) * width, "The array");
    const auto* bytes = static_cast<const std::byte*>(n == 0 ? data : present(data, "data"));
    set_value(ctx, key, {value_type(type), is_array, {bytes, bytes + n * width}});
  });
}

std::unique_ptr<ggml_context> tensors_of(const gguf::File& file, bool no_alloc) {
  auto made = std::make_unique<ggml_context>(0, no_alloc);
  for (const gguf::TensorInfo& info : file.header().tensors) {
    if (info.name.size() >= GGML_MAX_NAME || count(info.ne) > GGML_MAX_DIMS) {
      fail(ErrorKind::file, "The tensor ", gguf::shown(info.name),
           " has a longer name or more axes than C's tensors take.");
    }
    made->inner.tensor(context::type_record(info.format->code), info.ne);
    ggml_tensor* tensor = ggml_set_name(made->show_new_tensors(), info.name.c_str());
    if (!no_alloc) file.read(info, 0, info.bytes(), static_cast<std::byte*>(tensor->data));
  }
  return made;
}

void write_gguf(const gguf_context& file, const std::string& path, bool only_meta) {
  gguf::Writer writer(path, file.header);
  if (only_meta) return writer.finish_header();
  for (int i = 0; i < count(file.sources); ++i) {
    const gguf::TensorInfo& info = file.header.tensors[i];
    Face* face = face_for(file.sources[i].lock());
    if (face == nullptr) {
      fail(ErrorKind::argument, "The tensor ", gguf::shown(info.name),
           " was not added with its data, or has been freed.");
    }
    writer.append(face_of(face).readable_bytes(), info.bytes());
  }
  writer.finish();
}

}  // namespace

gguf_context* gguf_init_empty() {
  return in_turn([] { return new gguf_context; });
}

gguf_context* gguf_init_from_file(const char* path, gguf_init_params params) {
  return in_turn([&] {
    const gguf::File file(present(path, "path"), params.no_alloc || params.ctx == nullptr, false);
    auto made = std::make_unique<gguf_context>();
    made->header = file.header();
    made->sources.resize(made->header.tensors.size());
    made->changed = false;
    if (params.ctx != nullptr) *params.ctx = tensors_of(file, params.no_alloc).release();
    return made.release();
  });
}

void gguf_free(gguf_context* ctx) { gguf_context::release(ctx, "ctx"); }

const char* gguf_type_name(gguf_type type) {
  return caught([&] { return name_of(value_type(type)); });
}

uint32_t gguf_get_version(const gguf_context* ctx) {
  return in_turn([&] { return file_of(ctx).header.version; });
}

size_t gguf_get_alignment(const gguf_context* ctx) {
  return in_turn([&] { return laid_out(ctx).alignment; });
}

size_t gguf_get_data_offset(const gguf_context* ctx) {
  return in_turn([&] { return laid_out(ctx).data_offset; });
}

int64_t gguf_get_n_kv(const gguf_context* ctx) {
  return in_turn([&] { return count(file_of(ctx).header.metadata); });
}

int64_t gguf_find_key(const gguf_context* ctx, const char* key) {
  return in_turn([&] { return place_named(file_of(ctx).header.metadata, key, &gguf::Entry::key); },
                 -1);
}

const char* gguf_get_key(const gguf_context* ctx, int64_t key_id) {
  return in_turn([&] { return entry_of(ctx, key_id).key.c_str(); });
}

gguf_type gguf_get_kv_type(const gguf_context* ctx, int64_t key_id) {
  return in_turn(
      [&] {
        const gguf::Value& value = entry_of(ctx, key_id).value;
        return value.is_array ? GGUF_TYPE_ARRAY : static_cast<gguf_type>(value.type);
      },
      GGUF_TYPE_COUNT);
}

gguf_type gguf_get_arr_type(const gguf_context* ctx, int64_t key_id) {
  return in_turn([&] { return static_cast<gguf_type>(value_of(ctx, key_id, true).type); },
                 GGUF_TYPE_COUNT);
}

size_t gguf_get_arr_n(const gguf_context* ctx, int64_t key_id) {
  return in_turn([&] { return value_of(ctx, key_id, true).size(); });
}

const void* gguf_get_arr_data(const gguf_context* ctx, int64_t key_id) {
  return in_turn([&] {
    const gguf::Value& value = value_of(ctx, key_id, true);
    if (!value.is_numeric()) fail(ErrorKind::type, "The array does not hold numbers.");
    return value.bytes.data();
  });
}

const char* gguf_get_arr_str(const gguf_context* ctx, int64_t key_id, size_t i) {
  return in_turn([&] {
    const auto& strings = value_of(ctx, key_id, true, ValueType::string).strings;
    return record_numbered(strings, static_cast<Index>(i)).c_str();
  });
}

const char* gguf_get_val_str(const gguf_context* ctx, int64_t key_id) {
  return in_turn(
      [&] { return value_of(ctx, key_id, false, ValueType::string).strings[0].c_str(); });
}

// A file's boolean may be any byte, which a bool can't hold.
#define KILN_ROW(suffix, type, code)                                                     \
  type gguf_get_val_##suffix(const gguf_context* ctx, int64_t key_id) {                  \
    using Stored = std::conditional_t<std::is_same_v<type, bool>, uint8_t, type>;        \
    return in_turn([&] {                                                                 \
      return value_of(ctx, key_id, false, value_type(GGUF_TYPE_##code)).item<Stored>(0); \
    });                                                                                  \
  }                                                                                      \
  void gguf_set_val_##suffix(gguf_context* ctx, const char* key, type value) {           \
    set_numbers(ctx, key, GGUF_TYPE_##code, false, &value, 1);                           \
  }
KILN_GGUF_NUMBERS(KILN_ROW)
#undef KILN_ROW

void gguf_set_arr_data(gguf_context* ctx, const char* key, gguf_type type, const void* data,
                       size_t n) {
  set_numbers(ctx, key, type, true, data, n);
}

void gguf_set_val_str(gguf_context* ctx, const char* key, const char* value) {
  in_turn([&] { set_value(ctx, key, {ValueType::string, false, {}, {present(value, "value")}}); });
}

void gguf_set_arr_str(gguf_context* ctx, const char* key, const char** data, size_t n) {
  in_turn([&] {
    gguf::Value value{ValueType::string, true};
    for (size_t i = 0; i < n; ++i)
      value.strings.emplace_back(present(present(data, "data")[i], "data"));
    set_value(ctx, key, std::move(value));
  });
}

void gguf_set_kv(gguf_context* ctx, const gguf_context* src) {
  in_turn([&] {
    for (const auto& [key, value] : gguf_context::live(src, "src").header.metadata)
      set_value(ctx, key.c_str(), value);
  });
}

int64_t gguf_remove_key(gguf_context* ctx, const char* key) {
  return in_turn(
      [&] {
        gguf::Metadata& metadata = file_of(ctx).header.metadata;
        const Index place = place_named(metadata, key, &gguf::Entry::key);
        if (place < 0) return place;
        metadata.erase(metadata.begin() + place);
        ctx->changed = true;
        return place;
      },
      -1);
}

int64_t gguf_get_n_tensors(const gguf_context* ctx) {
  return in_turn([&] { return count(file_of(ctx).header.tensors); });
}

int64_t gguf_find_tensor(const gguf_context* ctx, const char* name) {
  return in_turn(
      [&] { return place_named(file_of(ctx).header.tensors, name, &gguf::TensorInfo::name); }, -1);
}

const char* gguf_get_tensor_name(const gguf_context* ctx, int64_t tensor_id) {
  return in_turn(
      [&] { return record_numbered(file_of(ctx).header.tensors, tensor_id).name.c_str(); });
}

ggml_type gguf_get_tensor_type(const gguf_context* ctx, int64_t tensor_id) {
  return in_turn(
      [&] {
        return static_cast<ggml_type>(
            record_numbered(file_of(ctx).header.tensors, tensor_id).format->code);
      },
      GGML_TYPE_COUNT);
}

size_t gguf_get_tensor_offset(const gguf_context* ctx, int64_t tensor_id) {
  return in_turn([&] { return record_numbered(laid_out(ctx).tensors, tensor_id).offset; });
}

size_t gguf_get_tensor_size(const gguf_context* ctx, int64_t tensor_id) {
  return in_turn([&] { return record_numbered(file_of(ctx).header.tensors, tensor_id).bytes(); });
}

void gguf_add_tensor(gguf_context* ctx, const ggml_tensor* tensor) {
  in_turn([&] {
    const Face& face = face_of(tensor);
    std::vector<gguf::TensorInfo>& tensors = file_of(ctx).header.tensors;
    if (!ggml_is_contiguous(tensor) || face.name[0] == 0 ||
        place_named(tensors, face.name, &gguf::TensorInfo::name) >= 0) {
      fail(ErrorKind::argument, "`tensor` must be contiguous, and have a name of its own.");
    }
    tensors.push_back({face.name, &quant::format_numbered(face.type),
                       Shape(face.ne, face.ne + ggml_n_dims(tensor))});
    ctx->sources.emplace_back(face.tensor);
    ctx->changed = true;
  });
}

bool gguf_write_to_file(const gguf_context* ctx, const char* path, bool only_meta) {
  return in_turn([&] {
    if (failure_waits()) return false;
    const std::string partial =
        text(present(path, "path"), ".", std::random_device()(), ".partial");
    try {
      write_gguf(file_of(ctx), partial, only_meta);
      std::filesystem::rename(gguf::path_from(partial), gguf::path_from(path));
    } catch (...) {
      std::error_code ignored;
      std::filesystem::remove(gguf::path_from(partial), ignored);
      throw;
    }
    return true;
  });
}
