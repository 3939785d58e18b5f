cmake_minimum_required(VERSION 3.20)
project(bulkhead-gates CXX)

# The clang that loads the plugin supplies LLVM's symbols.
add_library(bulkhead-gates MODULE Gates.cpp)
set_target_properties(bulkhead-gates PROPERTIES PREFIX "" CXX_STANDARD 17)
target_include_directories(bulkhead-gates SYSTEM PRIVATE "${LLVM_INCLUDE_DIR}")
target_compile_options(bulkhead-gates PRIVATE -O1 -Wall -fno-rtti -fno-exceptions)
