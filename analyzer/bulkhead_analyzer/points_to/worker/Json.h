// A view of a value that SVF's copy of cJSON has parsed.

#pragma once

#include "Util/cJSON.h"

#include <cstdint>
#include <string_view>
#include <vector>

namespace bulkhead {

struct Json {
  const cJSON *Node;

  Json operator[](const char *Key) const { return {cJSON_GetObjectItemCaseSensitive(Node, Key)}; }
  int64_t number() const { return Node->valuedouble; }
  std::string_view text() const { return Node->valuestring; }
  bool isNull() const { return cJSON_IsNull(Node); }
  bool isTrue() const { return cJSON_IsTrue(Node); }

  std::vector<Json> items() const {
    std::vector<Json> All;
    All.reserve(8);
    for (const cJSON *Item = Node->child; Item; Item = Item->next)
      All.push_back({Item});
    return All;
  }

  std::vector<int> numbers() const {
    std::vector<int> All;
    for (Json Item : items())
      All.push_back(Item.number());
    return All;
  }
};

} // namespace bulkhead
