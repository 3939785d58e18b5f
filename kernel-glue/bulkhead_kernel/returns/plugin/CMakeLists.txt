cmake_minimum_required(VERSION 3.20)
project(bulkhead-returns CXX)

# The clang that loads the plugin supplies LLVM's symbols.
add_library(bulkhead-returns MODULE Scope.cpp)
set_target_properties(bulkhead-returns PROPERTIES PREFIX "" CXX_STANDARD 17)
target_include_directories(bulkhead-returns SYSTEM PRIVATE "${LLVM_INCLUDE_DIR}")
target_compile_options(bulkhead-returns PRIVATE -O1 -Wall -fno-rtti -fno-exceptions)
