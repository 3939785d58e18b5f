cmake_minimum_required(VERSION 3.20)
project(bulkhead-passes CXX)

# The clang that loads the plugin supplies LLVM's symbols.
add_library(bulkhead-passes MODULE
  Bounds.cpp Calls.cpp Copies.cpp Files.cpp Following.cpp Locals.cpp Locks.cpp Plugin.cpp
  Pointers.cpp Quick.cpp Sites.cpp Sources.cpp Stubs.cpp Types.cpp Unit.cpp Variables.cpp Writes.cpp)
set_target_properties(bulkhead-passes PROPERTIES PREFIX "" CXX_STANDARD 17 UNITY_BUILD ON)
target_include_directories(bulkhead-passes SYSTEM PRIVATE "${LLVM_INCLUDE_DIR}")
target_compile_options(bulkhead-passes PRIVATE -O1 -Wall -fno-rtti -fno-exceptions)
