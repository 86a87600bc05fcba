// Checks on what one launch does to memory. Only the device thread uses them.
#pragma once
#include <unordered_map>
#include "driver.h"

// __ldg reads through a cache that stores do not update, so no byte that a launch reads that way may be
// written by it, before or after. This keeps two bits for each byte that the launch has touched.
class ReadOnlyLoads {
 public:
  // Returns false if the access breaks that rule.
  bool allow(const void* address, size_t bytes, bool is_store) {
    for (Word at = Word(address), end = at + bytes, count; at < end; at += count) {
      count = std::min(end - at, 64 - at % 64);
      Word bits = ~Word() >> (64 - count) << at % 64;
      Word(&marks)[2] = page(at / kPageBytes).marks[at % kPageBytes / 64];
      if (marks[!is_store] & bits) return false;
      marks[is_store] |= bits;
    }
    return true;
  }

 private:
  static constexpr Word kPageBytes = 4096, kRecent = 64;
  struct Page {
    Word number, marks[kPageBytes / 64][2];  // for each 64 bytes: those loaded, and those stored
  };
  Page& page(Word number) {
    Page*& recent = recent_[number % kRecent];
    if (!recent || recent->number != number) recent = &pages_[number], recent->number = number;
    return *recent;
  }
  std::unordered_map<Word, Page> pages_;
  Page* recent_[kRecent] = {};
};

class Prefetches {
 public:
  // What is wrong with a prefetch, or null. A bulk one has a unit of 16 bytes, and any other a unit of 1.
  const char* fault(const void* address, size_t bytes, size_t unit) {
    if (bytes % unit) return "a bulk prefetch whose size is not a multiple of 16 bytes";
    if (Word(address) % unit) return "a bulk prefetch whose address is not a multiple of 16";
    if (!last_.holds(address, bytes)) last_ = mapping_at(address);
    return last_.holds(address, bytes) ? nullptr : "a prefetch that does not lie within one allocation";
  }

 private:
  Span last_;
};
