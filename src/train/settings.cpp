#include "train/settings.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace kiln {

Settings& Settings::set(std::string name, std::vector<double> numbers) {
  entries_.push_back({std::move(name), std::move(numbers), {}});
  return *this;
}

Settings& Settings::set_word(std::string name, std::string word) {
  entries_.push_back({std::move(name), {}, std::move(word)});
  return *this;
}

bool Settings::has(std::string_view name) const {
  return std::ranges::find(entries_, name, &Entry::name) != entries_.end();
}

const Settings::Entry& Settings::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  if (found == entries_.end()) fail(ErrorKind::argument, "`", name, "` is missing.");
  return *found;
}

const std::vector<double>& Settings::numbers(std::string_view name) const {
  const Entry& entry = find(name);
  if (entry.numbers.empty()) fail(ErrorKind::argument, "`", name, "` must be numeric.");
  return entry.numbers;
}

double Settings::number(std::string_view name) const {
  if (numbers(name).size() != 1) fail(ErrorKind::argument, "`", name, "` must be one number.");
  return numbers(name)[0];
}

const std::string& Settings::word(std::string_view name) const { return find(name).word; }

Shape Settings::sizes(std::string_view name) const {
  Shape shape;
  for (const double x : numbers(name)) {
    if (!(x >= 1 && x < 0x1p31 && x == std::floor(x))) {
      fail(ErrorKind::argument, "`", name, "` must be whole and at least 1.");
    }
    shape.push_back(static_cast<Index>(x));
  }
  return shape;
}

Index Settings::size(std::string_view name) const {
  number(name);
  return sizes(name)[0];
}

void Settings::append_key(std::string& key) const {
  kiln::append_key(key, count(entries_));
  for (const Entry& entry : entries_) {
    kiln::append_key(key, entry.name);
    kiln::append_key(key, entry.numbers);
    kiln::append_key(key, entry.word);
  }
}

}  // namespace kiln
