cmake_minimum_required(VERSION 3.20)
project(bulkhead-groups CXX)

# The clang that loads the plugin supplies LLVM's symbols.
add_library(bulkhead-groups MODULE Groups.cpp)
set_target_properties(bulkhead-groups PROPERTIES PREFIX "" CXX_STANDARD 17)
target_include_directories(bulkhead-groups SYSTEM PRIVATE "${LLVM_INCLUDE_DIR}")
target_compile_options(bulkhead-groups PRIVATE -O1 -Wall -fno-rtti -fno-exceptions)
