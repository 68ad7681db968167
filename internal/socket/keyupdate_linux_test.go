package socket

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
)

// rekeyer writes in place of a TLS 1.3 peer that has written nothing yet, since crypto/tls cannot ask for new keys.
type rekeyer struct {
	t        *testing.T
	to       net.Conn
	secret   []byte
	sequence byte
}

func newRekeyer(t *testing.T, peer net.Conn) *rekeyer {
	t.Helper()
	if peer.(*tls.Conn).ConnectionState().CipherSuite != tls.TLS_AES_128_GCM_SHA256 {
		t.Skip("without AES in hardware, TLS picks a cipher that the standard library does not export")
	}
	log := strings.Fields(tapOf(peer).keyLog.String())
	secret, err := hex.DecodeString(log[slices.Index(log, "CLIENT_TRAFFIC_SECRET_0")+2])
	check(t, err)
	return &rekeyer{t: t, to: tapOf(peer), secret: secret}
}

// derive is HKDF-Expand-Label of RFC 8446.
func (r *rekeyer) derive(label string, size byte) []byte {
	label = "tls13 " + label
	key, err := hkdf.Expand(sha256.New, r.secret, string([]byte{0, size, byte(len(label))})+label+"\x00", int(size))
	check(r.t, err)
	return key
}

func (r *rekeyer) writeRecord(contentType byte, content []byte) {
	block, err := aes.NewCipher(r.derive("key", 16))
	check(r.t, err)
	gcm, err := cipher.NewGCM(block)
	check(r.t, err)
	nonce := r.derive("iv", 12)
	nonce[11] ^= r.sequence
	r.sequence++
	header := binary.BigEndian.AppendUint16([]byte{23, 3, 3}, uint16(len(content)+1+gcm.Overhead()))
	check(r.t, writing(r.to, slices.Concat(header, gcm.Seal(nil, nonce, append(content, contentType), header)))())
}

func (r *rekeyer) write(data []byte) { r.writeRecord(23, data) }

func (r *rekeyer) askForNewKeys() {
	r.writeRecord(22, []byte{24, 0, 0, 1, 1})
	r.secret, r.sequence = r.derive("traffic upd", sha256.Size), 0
}

func TestALoopAnswersKeyUpdates(t *testing.T) {
	near, peers := tlsPairs(t, 1)
	c := serve(t, near, nil)[0]
	peer := newRekeyer(t, peers[0])
	for _, text := range []string{"second keys", "third keys"} {
		peer.askForNewKeys()
		peer.write(clientText(text))
		expectText(t, peers[0], text)
	}
	awaitNoBuffers(t, c)
}

func TestTheAnswerToAKeyUpdateWaitsBehindWhatIsEncrypted(t *testing.T) {
	near, peers := tlsPairs(t, 1)
	heard := make(chan struct{})
	c := serve(t, near, func(*Conn) { close(heard) })[0]
	peer := newRekeyer(t, peers[0])
	fates := offerJobs(t, c, peers[0])
	peer.askForNewKeys()
	peer.write(clientText("end"))
	<-heard
	for n := range fates {
		expectText(t, peers[0], fmt.Sprintf("%1000d", n))
	}
	expectText(t, peers[0], "end")
	awaitNoBuffers(t, c)
}

func TestAKeyUpdateAfterTheGoodbyeLeavesNoBuffer(t *testing.T) {
	near, peers := tlsPairs(t, 1)
	c := serve(t, near, nil)[0]
	peer := newRekeyer(t, peers[0])
	peer.write(clientText("\xff")) // after a fault the broker ends its output, but reads on
	_, err := io.ReadAll(peers[0])
	check(t, err)
	peer.askForNewKeys()
	check(t, tapOf(peers[0]).Conn.(*net.TCPConn).CloseWrite())
	<-c.handler.(echo).closed
	awaitNoBuffers(t, c)
}
