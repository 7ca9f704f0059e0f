// The tokeniser that a GGUF file describes: SentencePiece's, or byte-level BPE.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <unordered_map>

#include "gguf/metadata.h"

namespace kiln::gguf {

using Tokens = std::vector<int>;

class Tokenizer {
 public:
  // `metadata` must outlive it. Throws a file error if it describes no such tokeniser.
  explicit Tokenizer(const Metadata& metadata);

  // For BPE, the name of the rule that cuts text into words. Empty for SentencePiece.
  const std::string& word_rule() const { return word_rule_; }

  struct Options {
    // Whether to add the tokens that the model expects around a text.
    bool add_special;
    // Whether the names of control tokens in the text become those tokens.
    bool parse_special;
    // For BPE: the words' lengths in bytes; whether a word that is a token needs no merges; and
    // whether a text starts with a token where the file does not say.
    std::function<std::vector<Index>(std::string_view)> words;
    bool whole_words;
    bool starts_by_default;
  };
  Tokens encode(std::string_view text, const Options& options) const;
  // With `trim`, drops the space that `encode` puts first.
  std::string decode(std::span<const int> tokens, bool special, bool trim) const;
  Index size() const { return std::ssize(*pieces_); }

 private:
  // Numbered as in the file.
  enum Kind : std::uint8_t { normal = 1, unknown, control, user_defined, unused, byte };
  struct Match {
    Index at;
    int token;
  };

  int find(std::string_view piece) const;
  bool flag(const char* name, bool otherwise) const;
  int token_number(const char* name, Index otherwise) const;
  std::vector<Match> special_matches(std::string_view text, bool parse_special) const;
  void add_sentence(std::string_view text, Tokens& tokens) const;
  void add_words(std::string_view text, const Options& options, Tokens& tokens) const;
  std::string spelling(int token) const;

  const Metadata& metadata_;
  std::string word_rule_;
  const std::vector<std::string>* pieces_;
  const Value* scores_;
  std::vector<Kind> kinds_;
  std::unordered_map<std::string_view, int> numbers_;
  // By the two pieces, with a space between.
  std::unordered_map<std::string_view, int> merge_ranks_;
  // The tokens that are never merged or split, by their first byte.
  std::array<Tokens, 256> specials_;
  bool space_first_;
  // Phi-3's special tokens take the spaces after them.
  bool specials_take_spaces_;
};

}  // namespace kiln::gguf
