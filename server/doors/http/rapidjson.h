// RapidJSON's parser. Version 1.1 finds that its stack needs memory by adding to a null pointer,
// which UBSan would stop at.
#pragma once

#ifdef __clang__
#pragma clang attribute push(__attribute__((no_sanitize("pointer-overflow"))), apply_to = function)
#endif
#include "rapidjson/error/en.h"
#include "rapidjson/memorystream.h"
#include "rapidjson/reader.h"
#ifdef __clang__
#pragma clang attribute pop
#endif
