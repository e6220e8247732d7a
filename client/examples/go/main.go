// Sums the rows of a matrix on the server whose address is the argument. See run.sh.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"google.golang.org/grpc"

	pb "tensormill/v1"
)

func main() {
	connection, err := grpc.Dial(os.Args[1], grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()

	matrix := &pb.Tensor{
		Dtype:  pb.Tensor_FLOAT32,
		Shape:  []int64{2, 3},
		Source: &pb.Tensor_Values{Values: &pb.Values{Floats: []float32{1, 2, 3, 4, 5, 6}}},
	}
	sum := &pb.Step{Op: &pb.Step_Reduce{Reduce: &pb.Reduce{Op: pb.Reduce_SUM, Axes: []int32{1}}}}
	request := &pb.RunRequest{Inputs: []*pb.Tensor{matrix}, Steps: []*pb.Step{sum}}
	reply, err := pb.NewTensorServiceClient(connection).Run(context.Background(), request)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reply.Outputs[0].GetValues().Floats)
}
