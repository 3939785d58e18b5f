cmake_minimum_required(VERSION 3.20)
project(bulkhead-extract CXX)

find_library(LLVM_LIBRARY LLVM PATHS "${LLVM_LIBRARY_DIR}" NO_DEFAULT_PATH REQUIRED)
file(GLOB SOURCES *.cpp)

add_executable(bulkhead-extract ${SOURCES})
set_target_properties(bulkhead-extract PROPERTIES CXX_STANDARD 17)
target_include_directories(bulkhead-extract SYSTEM PRIVATE "${LLVM_INCLUDE_DIR}")
target_compile_options(bulkhead-extract PRIVATE -O2 -DNDEBUG -Wall -fno-rtti -fno-exceptions)
target_precompile_headers(bulkhead-extract PRIVATE Llvm.h)
target_link_libraries(bulkhead-extract PRIVATE "${LLVM_LIBRARY}")
