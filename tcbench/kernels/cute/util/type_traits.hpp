// Wraps CuTe's header of the same name, which comes later in the include path. Every container includes it.
//
// Under NVRTC, CuTe 4.2 declares std::tuple_size and std::tuple_element with a parameter pack, which
// conflicts with the declarations of CCCL 3.3. This disables CuTe's block of namespace std, and restores its
// specializations, which structured bindings need.
#pragma once

#include_next <cute/util/type_traits.hpp>
#undef CUTE_STL_NAMESPACE_IS_CUDA_STD

#define FORWARD_TUPLE_TRAITS(name, arguments, ...)                                                           \
  namespace cute {                                                                                           \
  template <__VA_ARGS__>                                                                                     \
  struct name;                                                                                               \
  }                                                                                                          \
  namespace std {                                                                                            \
  template <__VA_ARGS__>                                                                                     \
  struct tuple_size<cute::name<arguments>> : cuda::std::tuple_size<cute::name<arguments>> {};                \
  template <size_t index, __VA_ARGS__>                                                                       \
  struct tuple_element<index, cute::name<arguments>>                                                         \
      : cuda::std::tuple_element<index, cute::name<arguments>> {};                                           \
  }
#define ARRAY_ARGUMENTS T, N

FORWARD_TUPLE_TRAITS(tuple, T..., class... T)
FORWARD_TUPLE_TRAITS(type_list, T..., class... T)
FORWARD_TUPLE_TRAITS(ArithmeticTuple, T..., class... T)
FORWARD_TUPLE_TRAITS(array, ARRAY_ARGUMENTS, class T, size_t N)
FORWARD_TUPLE_TRAITS(array_subbyte, ARRAY_ARGUMENTS, class T, size_t N)

#undef ARRAY_ARGUMENTS
#undef FORWARD_TUPLE_TRAITS
