module orders

go 1.25

require semel v0.0.0

require go.bytecodealliance.org/pkg v0.2.3 // indirect

replace semel => ./.semel/sdk/go
