cmake_minimum_required(VERSION 3.20)
project(bulkhead-labels CXX)

# The clang that loads the plugin supplies LLVM's symbols.
add_library(bulkhead-labels MODULE Labels.cpp)
set_target_properties(bulkhead-labels PROPERTIES PREFIX "" CXX_STANDARD 17)
target_include_directories(bulkhead-labels SYSTEM PRIVATE "${LLVM_INCLUDE_DIR}")
target_compile_options(bulkhead-labels PRIVATE -O1 -Wall -fno-rtti -fno-exceptions)
