// Named numbers and words: a layer's configuration, or that of a loss or an optimiser.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/nn_ops.h"

namespace kiln {

class Settings {
 public:
  Settings& set(std::string name, std::vector<double> numbers);
  Settings& set_word(std::string name, std::string word);

  bool has(std::string_view name) const;
  // Each throws an argument error if the setting is missing or of another form.
  const std::vector<double>& numbers(std::string_view name) const;
  double number(std::string_view name) const;
  const std::string& word(std::string_view name) const;
  // Whole numbers, each at least 1.
  Shape sizes(std::string_view name) const;
  Index size(std::string_view name) const;

  double number_or(std::string_view name, double otherwise) const {
    return has(name) ? number(name) : otherwise;
  }
  std::string word_or(std::string_view name, const char* otherwise) const {
    return has(name) ? word(name) : otherwise;
  }
  bool flag(std::string_view name) const { return number_or(name, 0) != 0; }

  // Appends bytes that differ whenever the settings do.
  void append_key(std::string& key) const;

 private:
  struct Entry {
    std::string name;
    std::vector<double> numbers;
    std::string word;
  };
  const Entry& find(std::string_view name) const;
  std::vector<Entry> entries_;
};

inline void append_key(std::string& key, Index number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
}
inline void append_key(std::string& key, std::string_view bytes) {
  append_key(key, static_cast<Index>(bytes.size()));
  key += bytes;
}
template <class Number>
void append_key(std::string& key, const std::vector<Number>& numbers) {
  append_key(key, {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)});
}

}  // namespace kiln
