// Appends one step to a cache of any length, laid out as heads x steps x features.
!cache = tensor<8x?x64xf32>
!step = tensor<8x1x64xf32>

func.func @main(%cache: !cache, %step: !step) -> !cache {
  %longer = abut.concat inplace %cache, %step axis = 1 : (!cache, !step) -> !cache
  return %longer : !cache
}
