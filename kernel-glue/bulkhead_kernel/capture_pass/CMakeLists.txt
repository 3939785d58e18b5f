cmake_minimum_required(VERSION 3.20)
project(bulkhead-capture CXX)

# The clang that loads the plugin supplies LLVM's symbols.
add_library(bulkhead-capture MODULE SaveBitcode.cpp)
set_target_properties(bulkhead-capture PROPERTIES PREFIX "" CXX_STANDARD 17)
target_include_directories(bulkhead-capture SYSTEM PRIVATE "${LLVM_INCLUDE_DIR}")
target_compile_options(bulkhead-capture PRIVATE -O1 -Wall -fno-rtti -fno-exceptions)
