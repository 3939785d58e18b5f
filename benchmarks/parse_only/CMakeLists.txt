cmake_minimum_required(VERSION 3.20)
project(parse-only CXX)

find_library(LLVM_LIBRARY LLVM PATHS "${LLVM_LIBRARY_DIR}" NO_DEFAULT_PATH REQUIRED)

add_executable(parse-only ParseOnly.cpp)
set_target_properties(parse-only PROPERTIES CXX_STANDARD 17)
target_include_directories(parse-only SYSTEM PRIVATE "${LLVM_INCLUDE_DIR}")
target_compile_options(parse-only PRIVATE -O2 -DNDEBUG -fno-rtti -fno-exceptions)
target_link_libraries(parse-only PRIVATE "${LLVM_LIBRARY}")
